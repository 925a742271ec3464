# @package _global_
# Table 1, the last two rows: GPT-2 into DistilGPT2.
# Our choice: the row "DistilGPT2" is plain fine-tuning, with FCD's search over epochs and rates.
defaults: [/sweep/fcd/grid, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mnli, glue/qnli, glue/qqp, glue/rte, glue/stsb, glue/mrpc, glue/cola]
    teacher: gpt2
    student: distilgpt2
  cases:
    finetune: {method: finetune}
    fcd: {method: fcd}
