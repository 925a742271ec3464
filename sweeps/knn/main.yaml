# @package _global_
# Table 1. The paper copies its baselines' scores from elsewhere, so their settings here are our choice:
# KNN's teacher, epochs, rates and selection, each method's default weights, and no augmentation.
# MiniLMv2's objective trains KNN's student on the task, in place of its released model.
defaults: [/sweep/knn/grid, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mrpc, glue/stsb, glue/qqp, glue/mnli, glue/qnli, glue/rte]
  cases:
    distilbert: {method: finetune, student: distilbert}
    pkd: {method: pkd, student: bert6}
    pd: {method: kd, student: turc/l6_h768}
    tinybert: {method: tinybert}
    theseus: {method: theseus, student: from_teacher}
    minilm_v2: {method: minilm_v2}
    metadistil: {method: metadistil, student: bert6}
    reptile: {method: reptile}
    knn: {method: knn}
