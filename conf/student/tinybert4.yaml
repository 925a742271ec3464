# General TinyBERT (4 layers, 312 wide), as in CKD's Table 7.
checkpoint: huawei-noah/TinyBERT_General_4L_312D
