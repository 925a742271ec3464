# Which team should answer a support message? Model-written and bundled, so that it needs no download.
name: demo
labels: [billing, delivery, returns, account, repair, sales]
metrics: [accuracy, macro_f1]

files:
  bundled: true
  folder: support
  text: [message]
  splits: {train: train.tsv, dev: dev.tsv}
