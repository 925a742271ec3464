# @package _global_
# Relational Knowledge Distillation (Park et al., 2019): kd + lambda_distance·rkd_distance + lambda_angle·rkd_angle
defaults:
  - kd
  - _self_

lambda_distance: 25
lambda_angle: 50
layer_map: last  # FSD compares with layer_map=penultimate tokens=all
tokens: first

terms:
  rkd_distance:
    weight: ${lambda_distance}
    layers: ${layer_map}
    tokens: ${tokens}
  rkd_angle:
    weight: ${lambda_angle}
    layers: ${layer_map}
    tokens: ${tokens}
