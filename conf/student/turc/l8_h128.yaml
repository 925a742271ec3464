# Pre-trained at this size by Turc et al. (2019).
checkpoint: google/bert_uncased_L-8_H-128_A-2
