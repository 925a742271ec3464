# @package _global_
# FSD, sections 4.2.3 to 4.3.3: the greedy search over alpha, tau, beta and the gammas, and 6 seeds of the best.
# Its first stage is in _setup.yaml, and the others are in _search.yaml.
defaults: [/sweep/fsd/_setup, /sweep/fsd/_search, _self_]

sweep:
  axes:
    method: fsd
  stages:
    final:
      axes:
        seed: range(1, 7)
