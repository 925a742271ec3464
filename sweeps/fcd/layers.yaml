# @package _global_
# Table 3: which of the teacher's layers are matched. Our choice: each case has a search of its own.
defaults: [/sweep/fcd/grid, _self_]

sweep:
  axes:
    task: [glue/mnli, glue/cola]
  cases:
    top: {layer_map: top}
    uniform: {layer_map: uniform}
    bottom: {layer_map: bottom}
