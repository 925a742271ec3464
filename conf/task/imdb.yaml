# The sentiment of a whole film review (Maas et al., 2011). A fixed tenth of train is dev.
name: imdb
labels: [negative, positive]
metrics: [accuracy]
official_rows: {train: 25000, test: 25000}
dev_share: 0.1
scores_test: true

hub:
  id: stanfordnlp/imdb
  config: plain_text
  text: [text]
  spellings: [neg, pos]
  splits: {train: train, test: test}

files:
  folder: imdb
  text: [text]
  label: label
  spellings: [0, 1]
  splits: {train: train.csv, test: test.csv}
