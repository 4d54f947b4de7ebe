# DSGD on least squares with known constants. N devices at N times the step size need 1/N of the rounds.
# A linear model on it has L = 2, and a gradient of variance 20 at the optimum.
seeds: 5
budget: {rounds: 1000}
evaluate: {every: 10 rounds}
data: {dataset: least-squares}
model: linear
training: {lr: 0.002, batch_size: 1, loss: mse}
devices:
  - {count: 16, compute: {speed: 1 samples/s}}
schedulers:
  dsgd: {kind: dsgd, graph: exponential, start: zero, diagnostics: true}
