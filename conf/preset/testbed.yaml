# @package _global_
# Few labels, and a student that falls well short of its teacher on them: room for a method to show a gain.
# all-MiniLM-L6-v2 into its own blocks 2 and 6. Add task.unlabeled=rest to give the teacher the other texts.
defaults:
  - override /teacher: minilm
  - override /student: minilm2

max_train: 500
teacher:
  lr: 1e-4
  epochs: 8
student:
  from_teacher: false  # so that every method starts from the same weights
  pick: spread
