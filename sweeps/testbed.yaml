# @package _global_
# The five papers' methods where distillation has room to pay: 500 labels, and the other training texts without theirs.
# All students start from the same weights. finetune and kd each have the best of the same four points, picked on
# rows that were held out of the training files. The papers' methods take kd's rate and length, and their own weights.
defaults:
  - /preset/testbed
  - _self_

epochs: 23  # enough for 360 steps on 500 rows
batch_size: 32
select: last
train:
  schedule: linear
  warmup: 0.1
log:
  score_every: 23

sweep:
  axes:
    task: [glue/sst2, glue/stsb, glue/qqp]
    task.unlabeled: rest
    lr: {by: task, glue/stsb: 3e-4, glue/qqp: 3e-4, default: 1e-4}
    train.max_steps: 360
    seed: [1, 2, 3]
  cases:
    finetune:
      method: finetune
      task.unlabeled: null
      lr: {by: task, glue/stsb: 1e-4, glue/qqp: 1e-4, default: 3e-4}
      train.max_steps: {by: task, glue/stsb: 360, default: 120}
    kd: {method: kd, temperature: 2}
    ckd: {method: ckd}
    fsd: {method: fsd}
    fcd: {method: fcd}
    one_to_one: {method: one_to_one}
    knn: {method: knn}
