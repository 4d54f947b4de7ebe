# Multi-agent linear regression on unlike data, with exact gradients: DSGD stalls where gradient tracking converges.
budget: {rounds: 1000}
data: {dataset: unlike-least-squares, partition: given}
model: linear
training: {lr: 0.03, batch_size: 1000, loss: mse, dtype: float64}
devices:
  - {count: 8, compute: {epoch: 1 s}}
schedulers:
  dsgd: {kind: dsgd, graph: ring, diagnostics: true}
  gt-dsgd: {kind: gt-dsgd, graph: ring, diagnostics: true}
  async-gt: {kind: async-gt, graph: ring, diagnostics: true}
