# @package _global_
# FSD, Table 5: how much the local and the global structure depend on the batch size. The table gives the standard
# deviation over a row's 18 runs. The paper does not say whether each size is tuned. Chosen: one search, at 32.
defaults: [/sweep/fsd/_setup, /sweep/fsd/_search, _self_]

sweep:
  axes:
    task: [glue/mrpc, glue/sst2]
  cases:
    fsd_l: {method: fsd_l}  # w/o IG in the paper
    fsd_g: {method: fsd_g}  # w/o IL
  stages:
    final:
      after: [local, global_weight]
      axes:
        batch_size: [8, 16, 32]
        seed: range(1, 7)
