# @package _global_
# Table 4 and section 7: every share of kept units against no mask, all for 5 epochs.
# The table prints 70% and 80%. grid.yaml gives its row "Best".
defaults: [/sweep/one_to_one/_glue, _self_]

epochs: 5

sweep:
  axes:
    task: [glue/mrpc, glue/rte, glue/cola, glue/sst2, glue/stsb, glue/mnli, glue/qnli, glue/qqp]
    method: one_to_one_masked
    seed: range(1, 6)
  cases:
    unmasked: {method: one_to_one}
    masked_80: {mask_p: 0.8}
    masked_70: {mask_p: 0.7}
    masked_other: {mask_p: [0.1, 0.2, 0.3, 0.4, 0.5, 0.9]}
