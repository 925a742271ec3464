# @package _global_
# CKD, Appendix D: the search for the 6-layer student, 1,200 points a task, and 5 seeds of the best.
# The values are in _search.yaml.
defaults: [/sweep/ckd/_setup, /sweep/ckd/_search, _self_]

sweep:
  axes:
    student: turc/l6_h768
    method: ckd
