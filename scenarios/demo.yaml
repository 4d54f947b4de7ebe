# Four schedulers on Raspberry Pi and Alibaba Cloud timings, with 8x8 digits standing in for MNIST.
seeds: 3
budget: {time: 3000 s}
data:
  dataset: digits
  partition: {kind: labels, per_device: 2}
  timed_as: 60000          # the clock charges for MNIST's 60,000 samples
model: {name: mlp, hidden: [32]}
payload: 87360 B           # and the network for the size of the talk's CNN
training: {lr: 0.05, batch_size: 10}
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
  vanilla-fl: {kind: vanilla-fl, local_epochs: 20}
  vanilla-hfl: {kind: vanilla-hfl, local_epochs: 5, edge_rounds: 4}
  dsgd: {kind: dsgd, graph: ring, local_epochs: 1}
  async-dsgd: {kind: async-dsgd, graph: ring, local_epochs: 1}
