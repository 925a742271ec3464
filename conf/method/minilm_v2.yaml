# @package _global_
# MiniLMv2's objective (Wang et al., 2021) on a task:
# task + lambda_attention·(query_relation + key_relation + value_relation)
lambda_attention: 1
relation_heads: 48  # must divide both widths
layer_map: last

terms:
  task:
    weight: 1
  query_relation: &relation
    weight: ${lambda_attention}
    relation_heads: ${relation_heads}
    layers: ${layer_map}
  key_relation: *relation
  value_relation: *relation
