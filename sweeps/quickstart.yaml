# @package _global_
# `make demo`: 120 labelled messages and 1,080 without a label, into a student of 2 layers.
# Both students start from the same weights and take the same steps. The rate is the best of three for each.
defaults:
  - override /task: demo
  - override /teacher: minilm
  - override /student: minilm2

max_train: 120
teacher:
  lr: 1e-4
  epochs: 20

lr: 3e-4
epochs: 38
select: last
train:
  max_steps: 152
  warmup: 0.1
log:
  score_every: 38

sweep:
  cases:
    finetune: {method: finetune}
    kd: {method: kd, task.unlabeled: rest}
