# @package _global_
# SQuAD and IMDB, with the uncased models of the authors' commands.
# ‡ The lengths are those of the authors' scripts. Section 4 gives 128 for all experiments.
defaults: [/sweep/one_to_one/_setup, _self_]

sweep:
  axes:
    task: [squad, imdb]
    max_length: {by: task, squad: 384, imdb: 512}
