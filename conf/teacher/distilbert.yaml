# DistilBERT (6 layers, 768 wide), fine-tuned on the task first.
checkpoint: distilbert/distilbert-base-uncased
