# @package _global_
# Table 2: KL, MSE or Pearson between the relation matrices.
# The paper tunes the weights of KL and MSE, and gives no values. Our choice: FCD's search for each.
defaults: [/sweep/fcd/grid, _self_]

sweep:
  axes:
    task: [glue/mnli, glue/qqp, glue/rte]
  cases:
    kl: {distance: kl}
    mse: {distance: mse}
    pearson: {distance: pearson}
