# @package _global_
# Patient Knowledge Distillation (Sun et al., 2019): kd + beta·pkd
defaults:
  - kd
  - _self_

beta: 100
layer_map: skip  # or last: the blocks just below the teacher's last

terms:
  pkd:
    weight: ${beta}
    layers: ${layer_map}

method:
  meaning:
    beta: the weight of PKD's term
