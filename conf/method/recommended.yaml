# @package _global_
# For those who will not tune: alpha·task + (1 - alpha)·soft + lambda_hidden·cosine.
# Most of its gain comes from where the student starts. docs/results.md has the evidence.
defaults: [kd, _self_]

temperature: 2
lambda_hidden: 10

student:
  from_teacher: auto
  pick: spread

lr: 2e-4
epochs: 8
train:
  warmup: 0.1
  dropout: 0  # the teacher's states regularise instead
log:
  score_every: 4

terms:
  cosine:  # unlike MSE, it has one size for all models
    weight: ${lambda_hidden}
    layers: uniform

method:
  optional: [cosine]  # it needs the teacher's tokenizer
