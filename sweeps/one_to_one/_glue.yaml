# @package _global_
# The models on GLUE. The paper names no casing, and the authors' command has the cased DistilBERT.
# Our choice: a cased teacher, so that both read the same tokens. That command's teacher is uncased.
defaults: [/sweep/one_to_one/_setup, _self_]

sweep:
  axes:
    teacher: bert_base_cased
    student: distilbert_cased
