# @package _global_
# Saadi, Mitrović and Granitzer (2023), section 3.1. Our choice: the teacher, too, keeps its best epoch.
epochs: 5
batch_size: 32
max_length: 128
select: best
padding: include  # as in the authors' code
teacher:
  epochs: 5
  batch_size: 32
  select: best

sweep:
  axes:
    teacher: bert_base
    student: tinybert6
