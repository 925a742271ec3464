# @package _global_
# Huang, Guo and Wang (2023), section 4.2. The baselines train the same way.
# Our choices: a warm-up of 10%, as the paper's 5 epochs do not fit a run of 3; the last epoch's weights;
# kdbench's defaults for the teacher's fine-tuning; and its bottom half, which the paper names only for a baseline.
batch_size: 32
select: last
padding: include  # as in the listing of Figure 4
train:
  schedule: cosine
  warmup: 0.1
  weight_decay: 0.5

sweep:
  axes:
    teacher: bert_base
    student: from_teacher
    max_length: {by: task, glue/cola: 64, glue/sst2: 64}  # pairs keep 128
