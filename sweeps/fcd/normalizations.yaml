# @package _global_
# Table 4: how tokens are normalised, with which distance.
# Our choices: each case has a search of its own, and "PreNorm" means no normalisation, as in Figure 5.
defaults: [/sweep/fcd/grid, _self_]

sweep:
  axes:
    task: [glue/mnli, glue/qqp, glue/cola]
  cases:
    layer_kl: {normalization: layer, distance: kl}
    layer_mse: {normalization: layer, distance: mse}
    none_pearson: {normalization: none, distance: pearson}
    softmax_pearson: {normalization: softmax, distance: pearson}
    l2_pearson: {normalization: l2, distance: pearson}
