# @package _global_
# Soft targets (Hinton et al., 2015): alpha·task + (1 - alpha)·soft
alpha: 0.5
temperature: 5

terms:
  task:
    weight: ${alpha}
  soft:
    weight: ${sub:1,${alpha}}
    temperature: ${temperature}

method:
  meaning:
    alpha: the task loss's share, the soft targets having the rest
