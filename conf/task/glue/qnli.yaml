# Does the sentence answer the question? (Wang et al., 2019, from SQuAD)
name: glue/qnli
labels: [entailment, not_entailment]
metrics: [accuracy]
official_rows: {train: 104743, dev: 5463, test: 5463}

hub:
  id: nyu-mll/glue
  config: qnli
  text: [question, sentence]
  splits: {train: train, dev: validation, test: test}

files:
  folder: glue/QNLI
  text: [question, sentence]
  label: label
  splits: {train: train.tsv, dev: dev.tsv, test: test.tsv}
