# @package _global_
# Masked One-to-One Mapping (Saadi et al., 2023): each step keeps each unit with probability mask_p.
defaults:
  - one_to_one
  - _self_

mask_p: 0.8

epochs: 5

terms:
  one_to_one:
    mask_p: ${mask_p}
