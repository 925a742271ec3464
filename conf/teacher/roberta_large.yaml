# RoBERTa-large (24 layers, 1024 wide), fine-tuned on the task first.
checkpoint: FacebookAI/roberta-large
