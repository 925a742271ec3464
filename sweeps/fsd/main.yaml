# @package _global_
# FSD, Tables 2 and 3: FSD and four baselines on GLUE, each after its own search, over 6 seeds.
defaults: [/sweep/fsd/_setup, /sweep/fsd/_baselines, /sweep/fsd/_search, _self_]

sweep:
  cases:
    fsd: {method: fsd}
  stages:
    final:
      after: [weights, together]
      axes:
        seed: range(1, 7)
        # Logged for Figure 6 and Table 7. At weight 0 they change no step.
        +terms.rd_intra_euclidean.weight: 0
        +terms.rd_intra_cosine.weight: 0
        +terms.rd_inter_euclidean.weight: 0
        +terms.rd_inter_cosine.weight: 0
