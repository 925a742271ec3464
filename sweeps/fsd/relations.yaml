# @package _global_
# FSD, Figures 6 and 8 and Table 7: main.yaml's searches, and final runs that log the relation differences.
# At weight 0 these terms move no weight. But they read hidden states, so plain KD's runs are padded too.
defaults: [/sweep/fsd/main, _self_]

sweep:
  stages:
    final:
      axes:
        +terms.rd_intra_euclidean.weight: 0
        +terms.rd_intra_cosine.weight: 0
        +terms.rd_inter_euclidean.weight: 0
        +terms.rd_inter_cosine.weight: 0
