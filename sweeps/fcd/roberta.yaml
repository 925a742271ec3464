# @package _global_
# Table 1, the RoBERTa rows. The baselines are set up as in main.yaml.
defaults: [/sweep/fcd/grid, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mnli, glue/qnli, glue/qqp, glue/rte, glue/stsb, glue/mrpc, glue/cola]
    teacher: roberta_base
    student.first_token: own  # the cut student's weights stay as they are
  cases:
    finetune: {method: finetune, student: roberta6}
    minilm_v2: {method: minilm_v2}
    fcd: {method: fcd}
