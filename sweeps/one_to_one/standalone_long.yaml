# @package _global_
# Table 2: as Table 1, for 10 epochs and from the same teacher.
defaults: [/sweep/one_to_one/standalone, _self_]

epochs: 10
