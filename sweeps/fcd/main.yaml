# @package _global_
# Table 1, the BERT rows. The paper's scores are on GLUE's test sets, and these on dev,
# or on MRPC's test set with task.scores_test=true.
# Our choices: each baseline searches FCD's epochs and rates. The paper fine-tunes released MiniLM models;
# here their objectives train FCD's student on the task. TinyBERT is distilled, without augmentation.
defaults: [/sweep/fcd/grid, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mnli, glue/qnli, glue/qqp, glue/rte, glue/stsb, glue/mrpc, glue/cola]
  cases:
    finetune: {method: finetune, student: bert6}
    pkd: {method: pkd, student: bert6}
    distilbert: {method: finetune, student: distilbert}
    tinybert: {method: tinybert, student: tinybert6}
    minilm: {method: minilm}
    minilm_v2: {method: minilm_v2}
    fcd: {method: fcd}
