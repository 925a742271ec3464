# @package _global_
# CKD, Table 1 and Appendix B: CKD with and without word replacement, each with its own search.
# The defaults under `augmentation.` are the appendix's M, p and N.
defaults: [/sweep/ckd/_setup, /sweep/ckd/_search, _self_]

sweep:
  axes:
    student: turc/l6_h768
    method: ckd
  cases:
    ckd: {augment: false}
    ckd_augmented: {augment: true}
