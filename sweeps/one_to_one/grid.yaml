# @package _global_
# The search of section 7, which gives Table 4's row "Best": 8 shares of kept units, then 5 seeds.
# The paper lists 7 shares and reports an eighth, 0.8. It tuned the loss weights by hand, on no stated grid.
defaults: [/sweep/one_to_one/_glue, _self_]

epochs: 5

sweep:
  axes:
    method: one_to_one_masked
  stages:
    search:
      axes:
        mask_p: [0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.8, 0.9]
    final:
      axes:
        seed: range(1, 6)
