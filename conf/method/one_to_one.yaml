# @package _global_
# One-to-One Mapping (Saadi et al., 2023): alpha·task + beta·one_to_one
alpha: 0.5
beta: 0.005
lambda_1: 1      # each unit towards its own teacher unit
lambda_2: 0.005  # and away from the others
tokens: all      # or first

batch_size: 16

terms:
  task:
    weight: ${alpha}
  one_to_one:
    weight: ${beta}
    lambda_1: ${lambda_1}
    lambda_2: ${lambda_2}
    tokens: ${tokens}

method:
  meaning:
    alpha: the task loss's weight
    beta: the weight of the term on the last block
