# Pre-trained DistilBERT (6 layers, 768 wide).
checkpoint: distilbert/distilbert-base-uncased
