# @package _global_
# CKD, Figure 2: three objectives on SST-2, for 20 students of 2 to 10 layers and 128 to 768 units.
# The paper does not say whether each size is tuned, or the data augmented. Chosen: one search for each objective,
# with BERT-small, and no augmentation.
defaults: [/sweep/ckd/_setup, /sweep/ckd/_search, _self_]

sweep:
  axes:
    task: [glue/sst2]
    method: [finetune, kd, ckd]
    terms.soft.t_squared: {by: method, kd: false}  # this KD is the authors' own, and has CKD's soft targets
  stages:
    search:
      axes:
        student: bert_small
    final:
      axes:
        student: [
          turc/l2_h128, turc/l2_h256, turc/l2_h512, turc/l2_h768,
          turc/l4_h128, turc/l4_h256, turc/l4_h512, turc/l4_h768,
          turc/l6_h128, turc/l6_h256, turc/l6_h512, turc/l6_h768,
          turc/l8_h128, turc/l8_h256, turc/l8_h512, turc/l8_h768,
          turc/l10_h128, turc/l10_h256, turc/l10_h512, turc/l10_h768]
