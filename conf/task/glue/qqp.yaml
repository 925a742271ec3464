# Do two questions ask the same? (Iyer et al., 2017)
name: glue/qqp
labels: [not_duplicate, duplicate]
metrics: [f1, accuracy]
official_rows: {train: 363846, dev: 40430, test: 390965}
augment_copies: 2

hub:
  id: nyu-mll/glue
  config: qqp
  text: [question1, question2]
  splits: {train: train, dev: validation, test: test}

files:
  folder: glue/QQP
  text: [question1, question2]
  label: is_duplicate
  spellings: [0, 1]
  splits: {train: train.tsv, dev: dev.tsv, test: test.tsv}
