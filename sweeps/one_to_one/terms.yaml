# @package _global_
# Table 5: the pull towards a unit's own teacher unit (l), the push from the others (R), and both.
# Our choice: the term that stays keeps its weight from Table 3.
defaults: [/sweep/one_to_one/_glue, _self_]

sweep:
  axes:
    task: [glue/mrpc, glue/rte, glue/cola, glue/sst2, glue/stsb, glue/mnli, glue/qnli, glue/qqp]
    method: one_to_one
    seed: range(1, 6)
  cases:
    attract: {lambda_2: 0}
    repel: {lambda_1: 0}
    both: {method: one_to_one}
