# @package _global_
# Feature Structure Distillation (Jung et al., 2022):
# alpha·task + (1 - alpha)·soft + beta·(gamma_i·intra_cka + gamma_l·local_cka + gamma_g·global_structure)
defaults: [kd, _self_]

beta: 1
gamma_i: 1
gamma_l: 1
gamma_g: 0.1
gamma_m: 1e-6        # the share of the Euclidean relations, which are 1e4 or more
memory_size: ${pick:${task.name},{glue/mnli:300,glue/qqp:300},100}
memory_init: random  # or teacher

terms:
  intra_cka:
    weight: ${mul:${beta},${gamma_i}}
  local_cka:
    weight: ${mul:${beta},${gamma_l}}
  global_structure:
    weight: ${mul:${beta},${gamma_g}}
    gamma_m: ${gamma_m}
    memory_size: ${memory_size}
    memory_init: ${memory_init}

method:
  meaning:
    beta: the weight of FSD's structures
