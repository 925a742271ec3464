# @package _global_
# CKD, Table 4: Table 7's small students, fine-tuned alone and with CKD, all on augmented data.
# The table has test scores, for which see `kdbench submit`. It states no number of seeds. Chosen: 5, as in Table 1.
defaults: [/sweep/ckd/_setup, /sweep/ckd/_search, _self_]

augment: true

sweep:
  cases:
    small_finetune: {method: finetune, student: bert_small}
    small_ckd: {method: ckd, student: bert_small}
    shallow_finetune: {method: finetune, student: bert_shallow}
    shallow_ckd: {method: ckd, student: bert_shallow}
    tinybert: {method: tinybert, student: tinybert4, padding: include}
    mini_finetune: {method: finetune, student: bert_mini}
    mini_ckd: {method: ckd, student: bert_mini}
