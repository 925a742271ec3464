# CKD's BERT-mini: Turc's 6 layers, 256 wide. Turc's own BERT-mini has 4.
checkpoint: google/bert_uncased_L-6_H-256_A-4
