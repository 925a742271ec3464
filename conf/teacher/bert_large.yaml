# BERT-large (24 layers, 1024 wide), fine-tuned on the task first.
checkpoint: google-bert/bert-large-uncased
