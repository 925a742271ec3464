# Pre-trained cased DistilBERT (6 layers, 768 wide). It shares its tokenizer with teacher=bert_base_cased.
checkpoint: distilbert/distilbert-base-cased
