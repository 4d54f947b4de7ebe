# Flat, hierarchical and gossip protocols, synchronous and not, on the Pi fleet, each with a tuned step size.
seeds: 5
budget: {time: 1000 s}
data:
  dataset: digits
  partition: {kind: labels, per_device: 2}
  timed_as: 60000
model: {name: mlp, hidden: [32]}
payload: 87360 B
training: {batch_size: 10}
devices:
  - {count: 10, compute: {trace: hwamei/pi-mnist, load: 10 %}}
  - {count: 10, compute: {trace: hwamei/pi-mnist, load: 20 %}}
  - {count: 10, compute: {trace: hwamei/pi-mnist, load: 40 %}}
  - {count: 10, compute: {trace: hwamei/pi-mnist, load: 60 %}}
  - {count: 10, compute: {trace: hwamei/pi-mnist, load: 80 %}}
edges:
  - {count: 3, link: {trace: hwamei/alibaba-china}}
  - {count: 2, link: {trace: hwamei/alibaba-usa}}
schedulers:
  vanilla-fl: {kind: vanilla-fl, local_epochs: 1, training: {lr: 0.6}}
  fedasync: {kind: fedasync, training: {lr: 0.6}}
  fedbuff: {kind: fedbuff, training: {lr: 0.3}}
  vanilla-hfl: {kind: vanilla-hfl, local_epochs: 1, edge_rounds: 2, training: {lr: 0.6}}
  async-hfl: {kind: async-hfl, local_epochs: 1, edge_rounds: 2, training: {lr: 0.3}}
  paced-hfl: {kind: paced-hfl, training: {lr: 0.6}}
  dsgd: {kind: dsgd, training: {lr: 0.3}}
  gt-dsgd: {kind: gt-dsgd, training: {lr: 0.3}}
  async-dsgd: {kind: async-dsgd, local_epochs: 1, training: {lr: 0.3}}
  ad-psgd: {kind: ad-psgd, local_epochs: 1, training: {lr: 0.3}}
