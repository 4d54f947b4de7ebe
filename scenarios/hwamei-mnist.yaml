# The Hwamei talk's MNIST experiment: a CNN on 50 Raspberry Pis behind 5 edges.
# The talk gives only the range of its five load classes, and seems to count training energy alone.
seeds: [0]
budget: {time: 3000 s}
data:
  dataset: mnist
  partition: {kind: labels, per_device: 2}
model: cnn
training: {lr: 0.003, batch_size: 32}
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
  hwamei: {kind: hwamei, policy: policies/hwamei-mnist}
  paced-hfl: {kind: paced-hfl}
