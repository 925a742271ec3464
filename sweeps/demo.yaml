# @package _global_
# Three methods at their default weights, on all the labels of the bundled data set.
defaults:
  - override /task: demo
  - override /teacher: minilm
  - override /student: minilm2

# With only 38 steps an epoch, the papers' rates would barely move the new heads.
lr: 3e-4
epochs: 4
select: last
teacher:
  lr: 1e-4
  epochs: 4

sweep:
  axes:
    method: [finetune, kd, ckd]
