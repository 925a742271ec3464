# @package _global_
# The teacher's search of section 3.1 alone: Table 1's first row. The other sweeps reuse these teachers.
defaults: [/sweep/knn/_setup, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mrpc, glue/stsb, glue/qqp, glue/mnli, glue/qnli, glue/rte]
    method: knn
  stages:
    teacher:
      trains: teacher
      axes:
        teacher.lr: [1e-5, 3e-5, 5e-5]
