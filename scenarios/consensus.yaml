# Plain averaging on six graphs: the disagreement stays under beta^(2k).
budget: {rounds: 60}
model: linear
training: {dtype: float64}
devices:
  - {count: 16, compute: {epoch: 1 s}, link: 100 Mbit/s}
schedulers:
  path: {kind: consensus, graph: path}
  star: {kind: consensus, graph: star}
  ring: {kind: consensus, graph: ring}
  grid: {kind: consensus, graph: grid}
  torus: {kind: consensus, graph: torus}
  exponential: {kind: consensus, graph: exponential}
