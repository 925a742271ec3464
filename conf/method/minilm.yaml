# @package _global_
# MiniLM's objective (Wang et al., 2020) on a task: task + lambda_attention·(attention_kl + value_relation)
lambda_attention: 1
layer_map: last

terms:
  task:
    weight: 1
  attention_kl:
    weight: ${lambda_attention}
    layers: ${layer_map}
  value_relation:
    weight: ${lambda_attention}
    layers: ${layer_map}
