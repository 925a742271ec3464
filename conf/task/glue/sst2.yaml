# The sentiment of a film review's phrase (Socher et al., 2013).
name: glue/sst2
labels: [negative, positive]
metrics: [accuracy]
official_rows: {train: 67349, dev: 872, test: 1821}

hub:
  id: nyu-mll/glue
  config: sst2
  text: [sentence]
  splits: {train: train, dev: validation, test: test}

files:
  folder: glue/SST-2
  text: [sentence]
  label: label
  spellings: [0, 1]
  splits: {train: train.tsv, dev: dev.tsv, test: test.tsv}
