# The Hwamei talk's CIFAR-10 experiment: a larger CNN on 50 Raspberry Pis behind 5 edges.
seeds: [0]
budget: {time: 12000 s}
data:
  dataset: cifar10
  partition: {kind: labels, per_device: 2}
model: cifar-cnn
training: {lr: 0.01, batch_size: 32}
devices:
  - {count: 10, compute: {trace: hwamei/pi-cifar10, load: 10 %}}
  - {count: 10, compute: {trace: hwamei/pi-cifar10, load: 20 %}}
  - {count: 10, compute: {trace: hwamei/pi-cifar10, load: 40 %}}
  - {count: 10, compute: {trace: hwamei/pi-cifar10, load: 60 %}}
  - {count: 10, compute: {trace: hwamei/pi-cifar10, load: 80 %}}
edges:
  - {count: 3, link: {trace: hwamei/alibaba-china}}
  - {count: 2, link: {trace: hwamei/alibaba-usa}}
schedulers:
  vanilla-fl: {kind: vanilla-fl, local_epochs: 20}
  vanilla-hfl: {kind: vanilla-hfl, local_epochs: 5, edge_rounds: 4}
  hwamei: {kind: hwamei, policy: policies/hwamei-cifar10}
  paced-hfl: {kind: paced-hfl}
