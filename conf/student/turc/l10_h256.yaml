# Pre-trained at this size by Turc et al. (2019).
checkpoint: google/bert_uncased_L-10_H-256_A-4
