# @package _global_
# CKD, Table 1: 6-layer students of BERT-base on GLUE. `kdbench submit` makes the files for its test half.
# The paper copies its baselines' scores from their authors. Here each is trained, from its own paper's student.
defaults: [/sweep/ckd/_setup, /sweep/ckd/_search, _self_]

sweep:
  cases:
    distilbert: {method: finetune, student: distilbert}
    pkd: {method: pkd, student: bert6}
    pd: {method: kd, student: turc/l6_h768}
    tinybert_augmented: {method: tinybert, student: tinybert6, padding: include, augment: true}
    ckd: {method: ckd, student: turc/l6_h768}
    ckd_augmented: {method: ckd, student: turc/l6_h768, augment: true}
