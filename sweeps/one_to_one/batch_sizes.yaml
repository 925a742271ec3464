# @package _global_
# Table 8. Our choice: the rate and the teacher stay the same for every batch size.
defaults: [/sweep/one_to_one/_glue, _self_]

sweep:
  axes:
    task: [glue/mnli, glue/qnli, glue/sst2, glue/rte]
    method: one_to_one
    seed: range(1, 6)
  cases:
    batch_4: {batch_size: 4}
    batch_8: {batch_size: 8}
    batch_16: {batch_size: 16}
