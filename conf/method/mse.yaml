# @package _global_
# The mean squared difference between the last blocks' states: alpha·task + beta·mse
alpha: 0.5
beta: 0.5

terms:
  task:
    weight: ${alpha}
  mse:
    weight: ${beta}

method:
  meaning:
    alpha: the task loss's weight
    beta: the weight of the term on the last block
