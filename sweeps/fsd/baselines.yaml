# @package _global_
# FSD, section 4.2.3: the baselines' own grids, and 6 seeds of the best. These are their rows of Tables 2 and 3.
defaults: [/sweep/fsd/_setup, /sweep/fsd/_baselines, _self_]

sweep:
  stages:
    final:
      axes:
        seed: range(1, 7)
