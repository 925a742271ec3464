# @package _global_
# FSD without its memory:
# alpha·task + (1 - alpha)·soft + beta·(gamma_i·intra_cka + gamma_l·local_cka)
defaults: [kd, _self_]

beta: 1
gamma_i: 1
gamma_l: 1

terms:
  intra_cka:
    weight: ${mul:${beta},${gamma_i}}
  local_cka:
    weight: ${mul:${beta},${gamma_l}}

method:
  meaning:
    beta: the weight of FSD's structures
