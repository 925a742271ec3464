# Pre-trained MobileBERT (24 layers, 512 wide), as in CKD's Table 7.
checkpoint: google/mobilebert-uncased
