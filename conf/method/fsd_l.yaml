# @package _global_
# FSD with the structure within each batch alone:
# alpha·task + (1 - alpha)·soft + beta·gamma_l·local_cka
defaults: [kd, _self_]

beta: 1
gamma_l: 1

terms:
  local_cka:
    weight: ${mul:${beta},${gamma_l}}

method:
  meaning:
    beta: the weight of FSD's structures
