# Pre-trained DistilGPT2 (6 layers, 768 wide).
checkpoint: distilbert/distilgpt2
