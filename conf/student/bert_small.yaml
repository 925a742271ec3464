# CKD's BERT-small: Turc's 4 layers, 512 wide.
checkpoint: google/bert_uncased_L-4_H-512_A-8
