# Cased DistilBERT as Hugging Face fine-tuned it on SQuAD 1.1, used as it is.
checkpoint: distilbert/distilbert-base-cased-distilled-squad
finetune: false
