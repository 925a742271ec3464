# @package _global_
# Saadi, Mitrović and Granitzer (2023), section 4. Its rate, batch size and length are given for all
# experiments, so they hold for the teacher too. Our choice: the last epoch's weights.
lr: 5e-5
epochs: 3
batch_size: 16
max_length: 128
select: last
padding: mask
teacher:
  lr: 5e-5
  epochs: 3
  batch_size: 16

sweep:
  axes:
    teacher: bert_base
    student: distilbert
