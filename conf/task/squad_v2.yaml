# @package _global_
# As squad, but the paragraph may hold no answer (Rajpurkar et al., 2018).
max_length: 384

task:
  name: squad_v2
  labels: null
  metrics: [f1, exact_match]
  official_rows: {train: 130319, dev: 11873}
  span:
    no_answer: true
    null_threshold: 0
    stride: 128
    max_question_length: 64
    n_best: 20
    max_answer_length: 30

  hub:
    id: rajpurkar/squad_v2
    config: squad_v2
    text: [question, context]
    label: answers
    splits: {train: train, dev: validation}

  files:
    folder: squad
    text: [question, context]
    splits: {train: train-v2.0.json, dev: dev-v2.0.json}
