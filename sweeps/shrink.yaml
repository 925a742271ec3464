# @package _global_
# How small can a student be? Tries several depths, and ends with score against latency and size.
# For a teacher with other than 6 or 12 layers, give the depths: student.layers=2,4,8
lr: 1e-4
select: last

sweep:
  max_loss: 0.02   # of the primary metric: 2 points
  axes:
    method: kd
    student: from_teacher
    student.layers: [1, 2, 3, 4, 6]
