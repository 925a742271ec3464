# @package _global_
# Every method on equal terms: one teacher, student and data set, the same epochs, batches and selection rule,
# the same number of points searched on dev, and then the same fresh seeds.
# Each grid is the learning rate by the method's main weight, around its default.
epochs: 4
batch_size: 32
select: last
padding: mask
train:
  schedule: linear
  warmup: 0.1
  weight_decay: 0
budget: 12

sweep:
  axes:
    method: [finetune, kd, mse, ckd, fsd, fcd, one_to_one, knn]
  stages:
    search:
      axes:
        lr:
          by: method
          finetune: [1e-5, 2e-5, 3e-5, 4e-5, 5e-5, 7e-5, 1e-4, 1.5e-4, 2e-4, 3e-4, 4e-4, 5e-4]
          default: [2e-5, 5e-5, 1e-4, 3e-4]
        alpha: {by: method, kd: [0.1, 0.5, 0.9]}
        beta:
          by: method
          mse: [0.05, 0.5, 5]
          fsd: [0.1, 1, 10]
          one_to_one: [0.0005, 0.005, 0.05]
        alpha,beta: {by: method, fcd: [[0.04, 0.04], [0.4, 0.4], [4, 4]]}
        lambda_ckd: [1, 10, 100]
        alpha_1: [0.001, 0.01, 0.1]
    final:
      axes:
        seed: range(1, 6)
