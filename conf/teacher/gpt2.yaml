# GPT-2 (12 layers, 768 wide), fine-tuned on the task first.
checkpoint: openai-community/gpt2
