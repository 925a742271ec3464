# @package _global_
# CKD's row of Table 1 with no search: the settings that the authors released with their code.
# They go with that code's pair terms. RTE's epochs, STS-B's lambda_ckd and MNLI's lambda_wr lie outside Appendix D.
defaults: [/sweep/ckd/_setup, _self_]

relation: cosine_kl

sweep:
  axes:
    student: turc/l6_h768
    method: ckd
    alpha,temperature,lambda_ckd,lambda_wr,lr,epochs:
      by: task
      glue/cola: [[0.7, 3, 1, 10, 5e-5, 4]]
      glue/mnli: [[0.7, 4, 100, 0.01, 4e-5, 4]]
      glue/sst2: [[0.9, 4, 100, 10, 4e-5, 4]]
      glue/qnli: [[0.9, 3, 10, 0.1, 4e-5, 4]]
      glue/mrpc: [[0.7, 4, 1, 1, 3e-5, 4]]
      glue/qqp: [[0.9, 2, 10, 1, 5e-5, 4]]
      glue/rte: [[0.9, 3, 1, 10, 5e-5, 6]]
      glue/stsb: [[0.9, 1, 0.1, 1, 5e-5, 4]]
    seed: range(1, 6)
