# @package _global_
# Softmax Regression Representation Learning (Yang et al., 2021), on first tokens through one linear layer:
# task + lambda_feature·(mse or one_to_one) + lambda_head·teacher_head
feature_loss: mse  # or one_to_one, as in that paper's Table 6
lambda_feature: ${pick:${feature_loss},{mse:1,one_to_one:0.005}}
lambda_head: 1

terms:
  task:
    weight: 1
  feature:
    _target_: ${feature_loss}
    weight: ${lambda_feature}
    tokens: first
    project: always
  teacher_head:
    weight: ${lambda_head}
