# @package _global_
# BERT-of-Theseus (Xu et al., 2020): the task loss, on the teacher with groups of its blocks replaced by
# the student's, each with probability min(1, replace_p + replace_slope·step).
replace_p: 0.3
replace_slope: 0.0006

lr: 2e-5

terms:
  task:
    weight: 1

method:
  step:
    name: theseus
    replace_p: ${replace_p}
    replace_slope: ${replace_slope}
