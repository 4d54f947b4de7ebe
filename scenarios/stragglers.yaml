# One device in ten is ten times slower. Asynchronous gossip does not wait for it.
seeds: 5
budget: {time: 600 s, accuracy: 90 %}
evaluate: {every: 0.5 s}
data: {dataset: digits}
model: {name: mlp, hidden: [32]}
training: {lr: 0.3, batch_size: 10}
devices:
  - {count: 18, compute: {speed: 100 samples/s}, link: {bandwidth: 100 Mbit/s, latency: 1 ms}}
  - {count: 2, compute: {speed: 10 samples/s}, link: {bandwidth: 100 Mbit/s, latency: 1 ms}}
schedulers:
  dsgd: {kind: dsgd, graph: exponential, diagnostics: false}
  async-dsgd: {kind: async-dsgd, graph: exponential, diagnostics: false}
  ad-psgd: {kind: ad-psgd, graph: exponential, diagnostics: false}
  sgp: {kind: sgp, graph: {kind: exponential, directed: true}, diagnostics: false}
