# @package _global_
# 1 - cosine between the last blocks' states: alpha·task + beta·cosine
alpha: 0.5
beta: 0.5

terms:
  task:
    weight: ${alpha}
  cosine:
    weight: ${beta}

method:
  meaning:
    alpha: the task loss's weight
    beta: the weight of the term on the last block
