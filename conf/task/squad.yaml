# @package _global_
# Marks a question's answer in a paragraph (Rajpurkar et al., 2016).
max_length: 384

task:
  name: squad
  labels: null
  metrics: [f1, exact_match]
  official_rows: {train: 87599, dev: 10570}
  span:
    no_answer: false
    stride: 128
    max_question_length: 64
    n_best: 20
    max_answer_length: 30

  hub:
    id: rajpurkar/squad
    config: plain_text
    text: [question, context]
    label: answers
    splits: {train: train, dev: validation}

  files:
    folder: squad
    text: [question, context]
    splits: {train: train-v1.1.json, dev: dev-v1.1.json}
