# @package _global_
# The searches of section 3.1: 3 rates for the teacher, then 36 points for the student, then 4 seeds.
defaults: [/sweep/knn/_setup, _self_]

sweep:
  axes:
    method: knn
  stages:
    teacher:
      trains: teacher
      axes:
        teacher.lr: [1e-5, 3e-5, 5e-5]
    search:
      axes:
        lr: [1e-5, 3e-5, 5e-5]
        k: [1, 2, 3, 5]
        alpha_1: [0.001, 0.01, 0.1]
    final:
      axes:
        seed: range(1, 5)
