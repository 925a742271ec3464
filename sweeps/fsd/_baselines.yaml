# @package _global_
# FSD's baselines (section 4.2.3). The paper gives grids for VKD and for RKD's two weights.
# Chosen: each baseline first searches VKD's grid, as far as it has those knobs, and PKD then searches four weights.
# PKD here has soft targets and five layers, as in its own paper. FSD's may have neither: see docs/reproducing.md.
sweep:
  cases:
    vkd: {method: kd}
    pkd: {method: pkd}
    minilm: {method: minilm}
    rkd: {method: rkd, layer_map: penultimate, tokens: all}
  stages:
    weights:
      after: [vkd]
      axes:
        beta: {by: method, pkd: [10, 100, 500, 1000]}
        lambda_angle: [200, 2000, 20000]
        lambda_distance: [100, 10000]
