# @package _global_
# FSD, Table 4: each structure alone, the two that need no memory, and all three, over 6 seeds.
defaults: [/sweep/fsd/_setup, /sweep/fsd/_search, _self_]

sweep:
  cases:
    fsd_i: {method: fsd_i}    # w/o LG in the paper
    fsd_l: {method: fsd_l}    # w/o IG
    fsd_g: {method: fsd_g}    # w/o IL
    fsd_il: {method: fsd_il}  # w/o G
    fsd: {method: fsd}
  stages:
    # Section 4.3.1 searches a gamma for w/o G that no equation has. Chosen: it scales the intra term's best weight,
    # and 1 - gamma the local term's.
    intra_local:
      after: [intra, local]
      axes:
        terms.intra_cka.weight,terms.local_cka.weight:
          by: method
          fsd_il:
            - ["${mul:${beta},0.1,${gamma_i}}", "${mul:${beta},0.9,${gamma_l}}"]
            - ["${mul:${beta},0.2,${gamma_i}}", "${mul:${beta},0.8,${gamma_l}}"]
            - ["${mul:${beta},0.3,${gamma_i}}", "${mul:${beta},0.7,${gamma_l}}"]
            - ["${mul:${beta},0.4,${gamma_i}}", "${mul:${beta},0.6,${gamma_l}}"]
            - ["${mul:${beta},0.5,${gamma_i}}", "${mul:${beta},0.5,${gamma_l}}"]
            - ["${mul:${beta},0.6,${gamma_i}}", "${mul:${beta},0.4,${gamma_l}}"]
            - ["${mul:${beta},0.7,${gamma_i}}", "${mul:${beta},0.3,${gamma_l}}"]
            - ["${mul:${beta},0.8,${gamma_i}}", "${mul:${beta},0.2,${gamma_l}}"]
            - ["${mul:${beta},0.9,${gamma_i}}", "${mul:${beta},0.1,${gamma_l}}"]
        lr: {by: method, fsd_il: [3e-5, 4e-5, 5e-5, 6e-5]}
    final:
      after: [together, intra_local]
      axes:
        seed: range(1, 7)
