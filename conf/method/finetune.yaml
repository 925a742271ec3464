# @package _global_
# The student alone, on the labels.
terms:
  task: {weight: 1}
