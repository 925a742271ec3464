# Is the sentence grammatical? (Warstadt et al., 2019)
name: glue/cola
labels: [unacceptable, acceptable]
metrics: [matthews]
official_rows: {train: 8551, dev: 1043, test: 1063}

hub:
  id: nyu-mll/glue
  config: cola
  text: [sentence]
  splits: {train: train, dev: validation, test: test}

files:
  folder: glue/CoLA
  text: [sentence]
  label: label
  spellings: [0, 1]
  missing_header: [source, label, mark, sentence]
  splits: {train: train.tsv, dev: dev.tsv, test: test.tsv}
