# Are two news sentences paraphrases? (Dolan and Brockett, 2005)
name: glue/mrpc
labels: [not_equivalent, equivalent]
metrics: [f1, accuracy]
official_rows: {train: 3668, dev: 408, test: 1725}
scores_test: false  # true also scores the test split, whose labels are public

hub:
  id: nyu-mll/glue
  config: mrpc
  text: [sentence1, sentence2]
  splits: {train: train, dev: validation, test: test}

files:
  folder: glue/MRPC
  text: ["#1 String", "#2 String"]
  label: Quality
  spellings: [0, 1]
  splits: {train: train.tsv, dev: dev.tsv, test: test.tsv}
  labelled_test: msr_paraphrase_test.txt
