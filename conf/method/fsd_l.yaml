# @package _global_
# FSD with the structure within each batch alone:
# alpha·task + (1 - alpha)·soft + beta·gamma_l·local_cka
alpha: 0.5
temperature: 5
beta: 1
gamma_l: 1

terms:
  task:
    weight: ${alpha}
  soft:
    weight: ${sub:1,${alpha}}
    temperature: ${temperature}
  local_cka:
    weight: ${mul:${beta},${gamma_l}}

method:
  meaning:
    alpha: the task loss's share, the soft targets having the rest
    beta: the weight of FSD's structures
