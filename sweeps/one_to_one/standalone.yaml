# @package _global_
# Table 1: the task loss and one term on the last block, each at weight 0.5, for 3 epochs.
# That weight suits the authors' code, whose correlations are shrunken. So we also run GLUE's 0.005.
defaults: [/sweep/one_to_one/_long_texts, _self_]

sweep:
  axes:
    seed: range(1, 6)
  cases:
    finetune: {method: finetune}
    cosine: {method: cosine}
    mse: {method: mse}
    one_to_one: {method: one_to_one, beta: [0.005, 0.5]}
