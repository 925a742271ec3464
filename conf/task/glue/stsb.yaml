# How similar are two sentences, from 0 to 5? (Cer et al., 2017)
name: glue/stsb
labels: null  # regression
metrics: [spearman, pearson]
official_rows: {train: 5749, dev: 1500, test: 1379}

hub:
  id: nyu-mll/glue
  config: stsb
  text: [sentence1, sentence2]
  splits: {train: train, dev: validation, test: test}

files:
  folder: glue/STS-B
  text: [sentence1, sentence2]
  label: score
  splits: {train: train.tsv, dev: dev.tsv, test: test.tsv}
