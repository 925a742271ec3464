# @package _global_
# ReptileDistil (Ma et al., 2022): kd, from a teacher that first moves towards the student's next weights.
defaults:
  - kd
  - _self_

meta_lr: 5e-5       # the teacher's
layer_map: uniform  # the tied blocks; or top, bottom

method:
  step:
    name: reptile
    teacher_lr: ${meta_lr}
    layers: ${layer_map}
