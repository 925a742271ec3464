# @package _global_
# TinyBERT's task-specific distillation (Jiao et al., 2020): first attention_mse + mse, then soft.
intermediate_epochs: 10
intermediate_lr: 5e-5
temperature: 1

lr: 3e-5  # like epochs, of the second phase

terms:
  attention_mse:
    phase: intermediate
    weight: 1
    layers: uniform
    over_layers: sum
  mse:
    phase: intermediate
    weight: 1
    layers: full
    over_layers: sum
    project: always
  soft:
    weight: 1
    temperature: ${temperature}

method:
  phases:
    intermediate:
      epochs: ${intermediate_epochs}
      lr: ${intermediate_lr}
      schedule: constant
