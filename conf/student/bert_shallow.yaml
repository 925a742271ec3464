# CKD's BERT-shallow: Turc's 12 layers, 256 wide.
checkpoint: google/bert_uncased_L-12_H-256_A-4
