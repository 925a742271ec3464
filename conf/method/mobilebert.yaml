# @package _global_
# MobileBERT's objective (Sun et al., 2020) on a task: kd + lambda_hidden·mse + lambda_attention·attention_kl
defaults:
  - kd
  - _self_

lambda_hidden: 1
lambda_attention: 1
layer_map: uniform

terms:
  mse:
    weight: ${lambda_hidden}
    layers: ${layer_map}
  attention_kl:
    weight: ${lambda_attention}
    layers: ${layer_map}
