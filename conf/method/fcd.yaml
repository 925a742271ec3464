# @package _global_
# Feature Correlation Distillation (Huang et al., 2023): task + alpha·token_correlation + beta·sample_correlation
alpha: 0.4
beta: 0.4
layer_map: uniform  # or top, bottom
distance: pearson   # or mse, kl
normalization: l2   # or layer, softmax, none

lr: 2e-5
epochs: 5
train:
  schedule: cosine
  warmup: 0.1  # ‡ the paper also has weight_decay: 0.5, which its sweep files set

terms:
  task:
    weight: 1
  token_correlation:
    weight: ${alpha}
    layers: ${layer_map}
    distance: ${distance}
    normalization: ${normalization}
  sample_correlation:
    weight: ${beta}
    layers: ${layer_map}
    distance: ${distance}
    normalization: ${normalization}

method:
  meaning:
    alpha: the weight of the token-level relations
    beta: the weight of the sample-level relations
