# Winograd schemas as entailment (Levesque et al., 2012).
name: glue/wnli
labels: [not_entailment, entailment]
metrics: [accuracy]
official_rows: {train: 635, dev: 71, test: 146}

hub:
  id: nyu-mll/glue
  config: wnli
  text: [sentence1, sentence2]
  splits: {train: train, dev: validation, test: test}

files:
  folder: glue/WNLI
  text: [sentence1, sentence2]
  label: label
  spellings: [0, 1]
  splits: {train: train.tsv, dev: dev.tsv, test: test.tsv}
