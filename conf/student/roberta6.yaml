# The first 6 layers of pre-trained RoBERTa-base.
checkpoint: FacebookAI/roberta-base
layers: 6
