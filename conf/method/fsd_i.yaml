# @package _global_
# FSD with the structure within each example alone:
# alpha·task + (1 - alpha)·soft + beta·gamma_i·intra_cka
defaults: [kd, _self_]

beta: 1
gamma_i: 1

terms:
  intra_cka:
    weight: ${mul:${beta},${gamma_i}}

method:
  meaning:
    beta: the weight of FSD's structures
