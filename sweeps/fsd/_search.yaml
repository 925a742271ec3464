# @package _global_
# FSD's greedy search (sections 4.3.1 to 4.3.3): each structure alone, and then all three.
# `beta` stays 1. What the paper calls the beta of one structure is that structure's gamma here: the loss is the same.
# The paper does not say which searches its four rates belong to. Chosen: the last search of each variant.
sweep:
  stages:
    intra:
      after: [vkd]
      axes:
        terms.local_cka.enabled: false
        terms.global_structure.enabled: false
        gamma_i: &weights {by: task, glue/stsb: [3, 4, 5, 6, 10], default: [3, 4, 5, 6]}
        lr: {by: method, fsd: &rates [3e-5, 4e-5, 5e-5, 6e-5], fsd_i: *rates, fsd_il: *rates}
    local:
      after: [vkd]
      axes:
        terms.intra_cka.enabled: false
        terms.global_structure.enabled: false
        gamma_l: *weights
        lr: {by: method, fsd: *rates, fsd_l: *rates, fsd_il: *rates}
    global:
      after: [vkd]
      axes:
        terms.intra_cka.enabled: false
        terms.local_cka.enabled: false
        gamma_m: &powers [0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1]
        gamma_g: *powers
    # The paper then lists finer values of both, by task. Chosen: one after the other, not crossed.
    global_mix:
      axes:
        terms.intra_cka.enabled: false
        terms.local_cka.enabled: false
        gamma_m:
          by: task
          glue/wnli: &near_1e-6 [6e-7, 7e-7, 8e-7, 9e-7, 2e-6, 3e-6, 4e-6, 5e-6]
          glue/rte: *near_1e-6
          glue/mnli: *near_1e-6
          glue/sst2: [6e-5, 7e-5, 8e-5, 9e-5, 2e-4, 3e-4, 4e-4, 5e-4]
          glue/qqp: [6e-3, 7e-3, 8e-3, 9e-3, 2e-2, 3e-2, 4e-2, 5e-2]
          default: &tenths [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]  # STS-B, CoLA, MRPC and QNLI
    global_weight:
      axes:
        terms.intra_cka.enabled: false
        terms.local_cka.enabled: false
        gamma_g:
          by: task
          glue/stsb: &near_1e-7 [6e-8, 7e-8, 8e-8, 9e-8, 2e-7, 3e-7, 4e-7, 5e-7]
          glue/sst2: *near_1e-7
          glue/qqp: *near_1e-7
          glue/wnli: *tenths
          glue/rte: *tenths
          default: *near_1e-6  # CoLA, MRPC, QNLI and MNLI
        lr: {by: method, fsd: *rates, fsd_g: *rates}
    together:  # the third weight of each list is the one that the structure did best with alone
      after: [intra, local, global_weight]
      axes:
        terms.intra_cka.weight: {by: method, fsd: ["${mul:${beta},0.1}", "${beta}", "${mul:${beta},${gamma_i}}"]}
        # The paper prints gamma_i here too.
        terms.local_cka.weight: {by: method, fsd: ["${mul:${beta},0.1}", "${beta}", "${mul:${beta},${gamma_l}}"]}
        gamma_g: {by: method, fsd: [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1]}
        lr: {by: method, fsd: *rates}
