# Pre-trained at this size by Turc et al. (2019).
checkpoint: google/bert_uncased_L-6_H-768_A-12
