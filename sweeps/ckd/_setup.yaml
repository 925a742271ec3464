# @package _global_
# What CKD's experiments share (section 5, Appendices B and D): BERT-base, and all of GLUE but WNLI.
# The paper does not say how the teacher is trained, how long the inputs are, or which epoch is kept. Chosen:
# lr 2e-5 for 3 epochs, the task's own max_length, and the best epoch on dev.
select: best
padding: mask

sweep:
  axes:
    teacher: bert_base
    task: [glue/cola, glue/mnli, glue/sst2, glue/qnli, glue/mrpc, glue/qqp, glue/rte, glue/stsb]
    # Name a GloVe file with augmentation.glove=, as the paper uses one. The laptop's teacher gets less.
    augmentation.checkpoint: {by: teacher, minilm: distilbert/distilbert-base-uncased, default: google-bert/bert-large-uncased}
    augmentation.copies: {by: teacher, minilm: 1}
