# General TinyBERT (6 layers, 768 wide).
checkpoint: huawei-noah/TinyBERT_General_6L_768D
