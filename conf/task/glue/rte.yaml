# Does the first text entail the second? (the RTE challenges 1, 2, 3 and 5)
name: glue/rte
labels: [entailment, not_entailment]
metrics: [accuracy]
official_rows: {train: 2490, dev: 277, test: 3000}

hub:
  id: nyu-mll/glue
  config: rte
  text: [sentence1, sentence2]
  splits: {train: train, dev: validation, test: test}

files:
  folder: glue/RTE
  text: [sentence1, sentence2]
  label: label
  splits: {train: train.tsv, dev: dev.tsv, test: test.tsv}
