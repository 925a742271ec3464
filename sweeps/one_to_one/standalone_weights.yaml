# @package _global_
# Figures 2 and 3: each term's weight varies, and the task loss's stays at 0.5.
# The text does not list the weights, so these are our choice. 0.005 is One-to-One's on GLUE.
defaults: [/sweep/one_to_one/_long_texts, _self_]

sweep:
  axes:
    method: [cosine, mse, one_to_one]
    beta: [0.005, 0.1, 0.3, 0.5, 0.7, 0.9]
    seed: range(1, 6)
