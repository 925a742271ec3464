# Cased BERT-base (12 layers, 768 wide), fine-tuned on the task first.
checkpoint: google-bert/bert-base-cased
