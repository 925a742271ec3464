# Any fine-tuned model, used as it is. Give teacher.checkpoint, and teacher.labels for a LABEL_0 head.
finetune: false
