# @package _global_
# CKD, Table 5: BERT-small with some of the four relation terms.
# The paper does not say how the rows are tuned, or what the first keeps. Chosen: each row has its own search over
# Appendix D, less the weights that it does not use, and all keep the task loss and the soft targets.
defaults: [/sweep/ckd/_setup, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mrpc, glue/qnli]
    student: bert_small
    method: ckd
  cases:
    no_relations:
      terms.word_pair.enabled: false
      terms.word_angle.enabled: false
      terms.layer_pair.enabled: false
      terms.layer_angle.enabled: false
    words: {terms.layer_pair.enabled: false, terms.layer_angle.enabled: false}
    layers: {terms.word_pair.enabled: false, terms.word_angle.enabled: false}
    pairs: {terms.word_angle.enabled: false, terms.layer_angle.enabled: false}
    angles: {terms.word_pair.enabled: false, terms.layer_pair.enabled: false}
    ckd: {method: ckd}
  stages:
    search:
      axes:
        lr: [3e-5, 4e-5, 5e-5]
        epochs: [4, 8]
        alpha: [0.7, 0.9]
        temperature: [1, 2, 3, 4, 5]
        lambda_wr: {by: case, no_relations: 1, pairs: 1, angles: 1, default: [0.1, 1, 10, 100, 1000]}
        lambda_ckd:
          by: case
          no_relations: 1
          angles: [0.1, 1, 10, 100, 1000, 1e4, 1e5, 1e6]  # only the product of the two weights counts here
          default: [1, 10, 100, 1000]
    final:
      axes:
        seed: range(1, 6)
