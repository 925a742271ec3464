# Does the premise entail or contradict the hypothesis? (Williams et al., 2018)
name: glue/mnli
labels: [entailment, neutral, contradiction]
metrics: [accuracy]
official_rows: {train: 392702, dev: 9815, dev_mismatched: 9832, test: 9796, test_mismatched: 9847}
augment_copies: 2

hub:
  id: nyu-mll/glue
  config: mnli
  text: [premise, hypothesis]
  splits:
    train: train
    dev: validation_matched
    dev_mismatched: validation_mismatched
    test: test_matched
    test_mismatched: test_mismatched

files:
  folder: glue/MNLI
  text: [sentence1, sentence2]
  label: gold_label
  splits:
    train: train.tsv
    dev: dev_matched.tsv
    dev_mismatched: dev_mismatched.tsv
    test: test_matched.tsv
    test_mismatched: test_mismatched.tsv
