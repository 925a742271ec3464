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
