# @package _global_
# CKD, Figure 3: BERT-small under a growing window for the word terms.
# The paper's text lists no windows, and does not say how they are tuned. Chosen: these, after one search at 10.
defaults: [/sweep/ckd/_setup, /sweep/ckd/_search, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/qnli]
    student: bert_small
    method: ckd
  stages:
    final:
      axes:
        delta: [1, 2, 5, 10, 15, 20, null]  # null: no window
