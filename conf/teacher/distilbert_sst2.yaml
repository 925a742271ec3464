# DistilBERT (6 layers, 768 wide) as Hugging Face fine-tuned it on SST-2, used as it is.
checkpoint: distilbert/distilbert-base-uncased-finetuned-sst-2-english
finetune: false
