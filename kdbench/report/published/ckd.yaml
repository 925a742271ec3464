# Scores x100, as printed. The tables' averages over tasks are left out.
citation: >-
  Contextual Knowledge Distillation for Transformer Compression, the anonymous review version of Park, Kim and Yang
  (2021), Distilling Linguistic Context for Language Model Compression, whose scores and table numbers may differ
tables:
  - table: Table 1
    split: dev
    sweep: ckd/main
    note: CKD's rows are means of 5 runs. The baselines' scores come from their own papers.
    rows:
      - {name: "BERT-base (teacher)", role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {glue/cola: {matthews: 60.4}, glue/mnli: {accuracy: 84.8, accuracy_mismatched: 84.6}, glue/sst2: {accuracy: 94.0},
                  glue/qnli: {accuracy: 91.8}, glue/mrpc: {f1: 90.3}, glue/qqp: {accuracy: 91.4},
                  glue/rte: {accuracy: 70.4}, glue/stsb: {spearman: 89.5}}}
      - {name: "DistilBERT", role: student, method: finetune, case: distilbert, teacher: null, student: distilbert, augment: false,
         scores: {glue/cola: {matthews: 42.5}, glue/mnli: {accuracy: 81.6, accuracy_mismatched: 81.1}, glue/sst2: {accuracy: 92.7},
                  glue/qnli: {accuracy: 85.5}, glue/mrpc: {f1: 88.3}, glue/qqp: {accuracy: 90.6},
                  glue/rte: {accuracy: 60.0}, glue/stsb: {spearman: 85.0}}}
      - {name: "PD", role: student, method: kd, case: pd, teacher: bert_base, student: turc/l6_h768, augment: false,
         scores: {glue/mnli: {accuracy: 82.5, accuracy_mismatched: 83.4}, glue/sst2: {accuracy: 91.1},
                  glue/qnli: {accuracy: 89.4}, glue/mrpc: {f1: 89.4}, glue/qqp: {accuracy: 90.7},
                  glue/rte: {accuracy: 66.7}}}
      - {name: "TinyBERT (w/ DA)", role: student, method: tinybert, case: tinybert_augmented, teacher: bert_base, student: tinybert6, augment: true,
         scores: {glue/cola: {matthews: 54.0}, glue/mnli: {accuracy: 84.5, accuracy_mismatched: 84.5}, glue/sst2: {accuracy: 93.0},
                  glue/qnli: {accuracy: 91.1}, glue/mrpc: {f1: 90.6}, glue/qqp: {accuracy: 91.1},
                  glue/rte: {accuracy: 73.4}, glue/stsb: {spearman: 89.6}}}
      - {name: "CKD", role: student, method: ckd, case: ckd, teacher: bert_base, student: turc/l6_h768, augment: false,
         scores: {glue/cola: {matthews: 52.8}, glue/mnli: {accuracy: 83.9, accuracy_mismatched: 84.4}, glue/sst2: {accuracy: 93.3},
                  glue/qnli: {accuracy: 90.5}, glue/mrpc: {f1: 89.6}, glue/qqp: {accuracy: 90.9},
                  glue/rte: {accuracy: 67.3}, glue/stsb: {spearman: 89.0}}}
      - {name: "CKD (w/ DA)", role: student, method: ckd, case: ckd_augmented, teacher: bert_base, student: turc/l6_h768, augment: true,
         scores: {glue/cola: {matthews: 57.9}, glue/mnli: {accuracy: 84.8, accuracy_mismatched: 85.0}, glue/sst2: {accuracy: 93.8},
                  glue/qnli: {accuracy: 91.7}, glue/mrpc: {f1: 90.8}, glue/qqp: {accuracy: 91.6},
                  glue/rte: {accuracy: 70.1}, glue/stsb: {spearman: 89.6}}}

  - table: Table 1
    split: test
    sweep: ckd/main
    note: CKD's rows are the best of 5 runs on dev. The baselines' scores come from their own papers.
    rows:
      - {name: "BERT-base (teacher)", role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {glue/cola: {matthews: 53.8}, glue/mnli: {accuracy: 84.7, accuracy_mismatched: 83.8}, glue/sst2: {accuracy: 93.8},
                  glue/qnli: {accuracy: 90.9}, glue/mrpc: {f1: 88.4}, glue/qqp: {accuracy: 89.2},
                  glue/rte: {accuracy: 67.6}, glue/stsb: {spearman: 85.2}}}
      - {name: "PKD", role: student, method: pkd, case: pkd, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/mnli: {accuracy: 81.5, accuracy_mismatched: 81.0}, glue/sst2: {accuracy: 92.0},
                  glue/qnli: {accuracy: 89.0}, glue/mrpc: {f1: 85.0}, glue/qqp: {accuracy: 88.9},
                  glue/rte: {accuracy: 65.5}}}
      - {name: "PD", role: student, method: kd, case: pd, teacher: bert_base, student: turc/l6_h768, augment: false,
         scores: {glue/mnli: {accuracy: 82.8, accuracy_mismatched: 82.2}, glue/sst2: {accuracy: 91.8},
                  glue/qnli: {accuracy: 88.9}, glue/mrpc: {f1: 86.8}, glue/qqp: {accuracy: 88.9},
                  glue/rte: {accuracy: 65.3}}}
      - {name: "TinyBERT (w/ DA)", role: student, method: tinybert, case: tinybert_augmented, teacher: bert_base, student: tinybert6, augment: true,
         scores: {glue/cola: {matthews: 51.1}, glue/mnli: {accuracy: 84.6, accuracy_mismatched: 83.2}, glue/sst2: {accuracy: 93.1},
                  glue/qnli: {accuracy: 90.4}, glue/mrpc: {f1: 87.3}, glue/qqp: {accuracy: 89.1},
                  glue/rte: {accuracy: 70.0}, glue/stsb: {spearman: 83.7}}}
      - {name: "CKD", role: student, method: ckd, case: ckd, teacher: bert_base, student: turc/l6_h768, augment: false,
         scores: {glue/cola: {matthews: 50.5}, glue/mnli: {accuracy: 84.1, accuracy_mismatched: 82.8}, glue/sst2: {accuracy: 93.1},
                  glue/qnli: {accuracy: 90.0}, glue/mrpc: {f1: 87.3}, glue/qqp: {accuracy: 89.1},
                  glue/rte: {accuracy: 65.1}, glue/stsb: {spearman: 82.4}}}
      - {name: "CKD (w/ DA)", role: student, method: ckd, case: ckd_augmented, teacher: bert_base, student: turc/l6_h768, augment: true,
         scores: {glue/cola: {matthews: 52.8}, glue/mnli: {accuracy: 84.6, accuracy_mismatched: 84.0}, glue/sst2: {accuracy: 93.5},
                  glue/qnli: {accuracy: 90.7}, glue/mrpc: {f1: 88.0}, glue/qqp: {accuracy: 89.7},
                  glue/rte: {accuracy: 66.2}, glue/stsb: {spearman: 83.8}}}

  - table: Table 2
    split: dev
    sweep: ckd/squad
    note: The baselines' scores come from the TinyBERT and DistilBERT papers. The table marks no row as augmented.
    rows:
      - {name: "BERT-base (teacher)", role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {squad: {exact_match: 81.3, f1: 88.6}}}
      - {name: "PKD", role: student, method: pkd, case: pkd, teacher: bert_base, student: bert6, augment: false,
         scores: {squad: {exact_match: 77.1, f1: 85.3}}}
      - {name: "DistilBERT", role: student, method: kd, case: distilbert, teacher: bert_base, student: distilbert, augment: false,
         scores: {squad: {exact_match: 79.1, f1: 86.9}}}
      - {name: "TinyBERT", role: student, method: tinybert, case: tinybert, teacher: bert_base, student: tinybert6, augment: false,
         scores: {squad: {exact_match: 79.7, f1: 87.5}}}
      - {name: "CKD", role: student, method: ckd, case: ckd, teacher: bert_base, student: turc/l6_h768, augment: false,
         scores: {squad: {exact_match: 81.8, f1: 88.7}}}

  - table: Table 3
    split: dev
    sweep: ckd/mobilebert
    note: Means of 5 runs. The paper names no teacher for this table, and uses BERT-base for the others.
    rows:
      - {name: "MobileBERT", role: student, method: finetune, case: finetune, teacher: null, student: mobilebert, augment: false,
         scores: {glue/cola: {matthews: 54.0}, glue/mnli: {accuracy: 83.4, accuracy_mismatched: 83.8}, glue/sst2: {accuracy: 92.1},
                  glue/qnli: {accuracy: 91.2}, glue/mrpc: {f1: 90.8}, glue/qqp: {accuracy: 90.5},
                  glue/rte: {accuracy: 64.7}, glue/stsb: {spearman: 88.1}}}
      - {name: "MobileBERT (w/ CKD)", role: student, method: ckd, case: ckd, teacher: bert_base, student: mobilebert, augment: false,
         scores: {glue/cola: {matthews: 54.8}, glue/mnli: {accuracy: 84.1, accuracy_mismatched: 84.3}, glue/sst2: {accuracy: 92.3},
                  glue/qnli: {accuracy: 91.4}, glue/mrpc: {f1: 90.6}, glue/qqp: {accuracy: 90.6},
                  glue/rte: {accuracy: 67.1}, glue/stsb: {spearman: 88.2}}}

  - table: Table 4
    split: test
    sweep: ckd/small_students
    note: >-
      The rows marked as reported come from other papers, but for TinyBERT's QQP, which CKD's authors ran.
      TinyBERT is taken to be augmented, as in Table 1.
    rows:
      - {name: "BERT-base (reported)", role: teacher, method: null, case: null, teacher: null, student: null, augment: false,
         scores: {glue/cola: {matthews: 52.1}, glue/mnli: {accuracy: 84.6, accuracy_mismatched: 83.4}, glue/sst2: {accuracy: 93.5},
                  glue/qnli: {accuracy: 90.5}, glue/mrpc: {f1: 88.9},
                  glue/rte: {accuracy: 66.4}, glue/stsb: {spearman: 85.8}}}
      - {name: "BERT-base (teacher)", role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {glue/cola: {matthews: 53.8}, glue/mnli: {accuracy: 84.7, accuracy_mismatched: 83.8}, glue/sst2: {accuracy: 93.8},
                  glue/qnli: {accuracy: 90.9}, glue/mrpc: {f1: 88.4}, glue/qqp: {accuracy: 89.2},
                  glue/rte: {accuracy: 67.6}, glue/stsb: {spearman: 85.2}}}
      - {name: "BERT-small, naive", role: student, method: finetune, case: small_finetune, teacher: null, student: bert_small, augment: true,
         scores: {glue/cola: {matthews: 38.0}, glue/mnli: {accuracy: 75.1, accuracy_mismatched: 74.8}, glue/sst2: {accuracy: 89.3},
                  glue/qnli: {accuracy: 84.5}, glue/mrpc: {f1: 85.2}, glue/qqp: {accuracy: 84.7},
                  glue/rte: {accuracy: 64.2}, glue/stsb: {spearman: 77.3}}}
      - {name: "BERT-small, CKD", role: student, method: ckd, case: small_ckd, teacher: bert_base, student: bert_small, augment: true,
         scores: {glue/cola: {matthews: 48.3}, glue/mnli: {accuracy: 82.4, accuracy_mismatched: 81.8}, glue/sst2: {accuracy: 92.9},
                  glue/qnli: {accuracy: 88.3}, glue/mrpc: {f1: 87.0}, glue/qqp: {accuracy: 89.1},
                  glue/rte: {accuracy: 64.6}, glue/stsb: {spearman: 82.6}}}
      - {name: "BERT-shallow, naive", role: student, method: finetune, case: shallow_finetune, teacher: null, student: bert_shallow, augment: true,
         scores: {glue/cola: {matthews: 39.3}, glue/mnli: {accuracy: 76.5, accuracy_mismatched: 76.7}, glue/sst2: {accuracy: 88.5},
                  glue/qnli: {accuracy: 84.2}, glue/mrpc: {f1: 85.4}, glue/qqp: {accuracy: 85.4},
                  glue/rte: {accuracy: 63.5}, glue/stsb: {spearman: 77.5}}}
      - {name: "BERT-shallow, CKD", role: student, method: ckd, case: shallow_ckd, teacher: bert_base, student: bert_shallow, augment: true,
         scores: {glue/cola: {matthews: 51.9}, glue/mnli: {accuracy: 82.6, accuracy_mismatched: 81.9}, glue/sst2: {accuracy: 93.1},
                  glue/qnli: {accuracy: 88.1}, glue/mrpc: {f1: 87.5}, glue/qqp: {accuracy: 89.0},
                  glue/rte: {accuracy: 65.5}, glue/stsb: {spearman: 83.0}}}
      - {name: "TinyBERT (reported)", role: student, method: tinybert, case: tinybert, teacher: bert_base, student: tinybert4, augment: true,
         scores: {glue/cola: {matthews: 43.3}, glue/mnli: {accuracy: 82.5, accuracy_mismatched: 81.8}, glue/sst2: {accuracy: 92.6},
                  glue/qnli: {accuracy: 87.7}, glue/mrpc: {f1: 86.4}, glue/qqp: {accuracy: 87.7},
                  glue/rte: {accuracy: 62.9}, glue/stsb: {spearman: 79.9}}}
      - {name: "BERT-mini, naive", role: student, method: finetune, case: mini_finetune, teacher: null, student: bert_mini, augment: true,
         scores: {glue/cola: {matthews: 29.7}, glue/mnli: {accuracy: 74.7, accuracy_mismatched: 74.2}, glue/sst2: {accuracy: 86.7},
                  glue/qnli: {accuracy: 83.0}, glue/mrpc: {f1: 82.7}, glue/qqp: {accuracy: 83.6},
                  glue/rte: {accuracy: 62.7}, glue/stsb: {spearman: 73.3}}}
      - {name: "BERT-mini, CKD", role: student, method: ckd, case: mini_ckd, teacher: bert_base, student: bert_mini, augment: true,
         scores: {glue/cola: {matthews: 45.7}, glue/mnli: {accuracy: 81.7, accuracy_mismatched: 80.8}, glue/sst2: {accuracy: 92.9},
                  glue/qnli: {accuracy: 87.3}, glue/mrpc: {f1: 86.9}, glue/qqp: {accuracy: 88.3},
                  glue/rte: {accuracy: 63.9}, glue/stsb: {spearman: 81.7}}}

  - table: Table 5
    split: dev
    sweep: ckd/ablation
    note: Means of 5 runs. The paper does not say whether the first row has soft targets.
    rows:
      - {name: "No relations", role: student, method: ckd, case: no_relations, teacher: bert_base, student: bert_small, augment: false,
         scores: {glue/sst2: {accuracy: 89.3}, glue/mrpc: {f1: 86.2}, glue/qnli: {accuracy: 85.9}}}
      - {name: "WR only", role: student, method: ckd, case: words, teacher: bert_base, student: bert_small, augment: false,
         scores: {glue/sst2: {accuracy: 90.1}, glue/mrpc: {f1: 86.9}, glue/qnli: {accuracy: 87.2}}}
      - {name: "LTR only", role: student, method: ckd, case: layers, teacher: bert_base, student: bert_small, augment: false,
         scores: {glue/sst2: {accuracy: 89.6}, glue/mrpc: {f1: 88.4}, glue/qnli: {accuracy: 86.8}}}
      - {name: "Pair-wise only", role: student, method: ckd, case: pairs, teacher: bert_base, student: bert_small, augment: false,
         scores: {glue/sst2: {accuracy: 90.6}, glue/mrpc: {f1: 88.1}, glue/qnli: {accuracy: 87.1}}}
      - {name: "Triple-wise only", role: student, method: ckd, case: angles, teacher: bert_base, student: bert_small, augment: false,
         scores: {glue/sst2: {accuracy: 90.2}, glue/mrpc: {f1: 88.3}, glue/qnli: {accuracy: 86.6}}}
      - {name: "CKD", role: student, method: ckd, case: ckd, teacher: bert_base, student: bert_small, augment: false,
         scores: {glue/sst2: {accuracy: 90.6}, glue/mrpc: {f1: 89.2}, glue/qnli: {accuracy: 87.4}}}
