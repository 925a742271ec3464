# The first 6 layers of pre-trained BERT-base.
checkpoint: google-bert/bert-base-uncased
layers: 6
