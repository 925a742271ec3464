# MobileBERT (24 layers, 512 wide), fine-tuned on the task first.
checkpoint: google/mobilebert-uncased
