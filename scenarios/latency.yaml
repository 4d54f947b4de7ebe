# DSGD against ring all-reduce. Raise devices.0.link.latency, and DSGD pulls ahead.
seeds: 5
budget: {time: 600 s, accuracy: 90 %}
data: {dataset: digits}
model: {name: mlp, hidden: [32]}
training: {lr: 0.5, batch_size: 10}
devices:
  - {count: 16, compute: {speed: 100 samples/s}, link: {bandwidth: 100 Mbit/s, latency: 5 ms}}
schedulers:
  all-reduce: {kind: all-reduce, merged: true, diagnostics: false}
  dsgd: {kind: dsgd, graph: ring, diagnostics: false}
