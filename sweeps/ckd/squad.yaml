# @package _global_
# CKD, Table 2: 6-layer students on SQuAD 1.1.
# The paper gives no settings of its own for SQuAD. Chosen: Appendix D's grid, 5 seeds, and windows of 384 tokens.
# It copies its baselines' scores. Here each is trained, DistilBERT on the teacher's soft targets.
defaults: [/sweep/ckd/_setup, /sweep/ckd/_search, _self_]

sweep:
  axes:
    task: [squad]
  cases:
    pkd: {method: pkd, student: bert6}
    distilbert: {method: kd, student: distilbert}
    tinybert: {method: tinybert, student: tinybert6, padding: include}
    ckd: {method: ckd, student: turc/l6_h768}
