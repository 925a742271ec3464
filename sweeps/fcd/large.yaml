# @package _global_
# Figure 3, left: base against large teachers.
# Our choices: all of Table 1's tasks, and one pre-trained 6-layer student for both teachers of a family,
# so that only the teacher differs.
defaults: [/sweep/fcd/grid, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mnli, glue/qnli, glue/qqp, glue/rte, glue/stsb, glue/mrpc, glue/cola]
  cases:
    bert_base: {teacher: bert_base, student: bert6}
    bert_large: {teacher: bert_large, student: bert6}
    roberta_base: {teacher: roberta_base, student: roberta6, student.first_token: own}
    roberta_large: {teacher: roberta_large, student: roberta6, student.first_token: own}
