# all-MiniLM-L6-v2 (6 layers, 384 wide), fine-tuned on the task first.
checkpoint: sentence-transformers/all-MiniLM-L6-v2
