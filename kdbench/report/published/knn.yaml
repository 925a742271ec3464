citation: "Saadi, Mitrović and Granitzer (2023), Intra-Class Similarity-Guided Feature Distillation"
tables:
  - table: Table 1
    split: dev
    sweep: knn/main
    note: >-
      KNN is a mean of 4 seeds. The baselines are copied from other papers and had teachers of their own.
      TinyBERT's scores are those that CKD's paper lists as trained with augmentation, which knn/main leaves
      off.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 93.0}, glue/mrpc: {f1: 91.6, accuracy: 87.6}, glue/stsb: {pearson: 90.2, spearman: 89.8}, glue/qqp: {f1: 88.5, accuracy: 91.4}, glue/mnli: {accuracy: 84.6, accuracy_mismatched: 84.9}, glue/qnli: {accuracy: 91.2}, glue/rte: {accuracy: 71.4}}}
      - {name: DistilBERT, role: student, method: finetune, case: distilbert, teacher: null, student: distilbert, augment: false,
         scores: {glue/sst2: {accuracy: 91.3}, glue/mrpc: {f1: 87.5}, glue/stsb: {spearman: 86.9}, glue/qqp: {accuracy: 88.5}, glue/mnli: {accuracy: 82.2}, glue/qnli: {accuracy: 89.2}, glue/rte: {accuracy: 59.9}}}
      - {name: BERT-PKD, role: student, method: pkd, case: pkd, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/sst2: {accuracy: 91.3}, glue/mrpc: {f1: 85.7}, glue/stsb: {spearman: 86.2}, glue/qqp: {accuracy: 88.4}, glue/mnli: {accuracy: 81.3}, glue/qnli: {accuracy: 88.4}, glue/rte: {accuracy: 66.5}}}
      - {name: PD, role: student, method: kd, case: pd, teacher: bert_base, student: turc/l6_h768, augment: false,
         scores: {glue/sst2: {accuracy: 91.1}, glue/mrpc: {f1: 89.4, accuracy: 84.9}, glue/qqp: {f1: 87.4, accuracy: 90.7}, glue/mnli: {accuracy: 82.5, accuracy_mismatched: 83.4}, glue/qnli: {accuracy: 89.4}, glue/rte: {accuracy: 66.7}}}
      - {name: TinyBERT, role: student, method: tinybert, case: tinybert, teacher: bert_base, student: tinybert6, augment: true,
         scores: {glue/sst2: {accuracy: 93.0}, glue/mrpc: {f1: 90.6, accuracy: 86.3}, glue/stsb: {pearson: 90.1, spearman: 89.6}, glue/qqp: {f1: 88.0, accuracy: 91.1}, glue/mnli: {accuracy: 84.5, accuracy_mismatched: 84.5}, glue/qnli: {accuracy: 91.1}, glue/rte: {accuracy: 73.4}}}
      - {name: BERT-of-Theseus, role: student, method: theseus, case: theseus, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/sst2: {accuracy: 91.5}, glue/mrpc: {f1: 89.0}, glue/stsb: {spearman: 88.7}, glue/qqp: {accuracy: 89.6}, glue/mnli: {accuracy: 82.3}, glue/qnli: {accuracy: 89.5}, glue/rte: {accuracy: 68.2}}}
      - {name: MiniLM v2, role: student, method: minilm_v2, case: minilm_v2, teacher: bert_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 92.4}, glue/mrpc: {f1: 88.9}, glue/qqp: {accuracy: 91.1}, glue/mnli: {accuracy: 84.2}, glue/qnli: {accuracy: 90.8}, glue/rte: {accuracy: 69.4}}}
      - {name: MetaDistil, role: student, method: metadistil, case: metadistil, teacher: bert_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 92.3}, glue/mrpc: {f1: 91.1, accuracy: 86.8}, glue/stsb: {pearson: 89.4, spearman: 89.1}, glue/qqp: {f1: 88.1, accuracy: 91.0}, glue/mnli: {accuracy: 83.5, accuracy_mismatched: 83.8}, glue/qnli: {accuracy: 90.4}, glue/rte: {accuracy: 72.1}}}
      - {name: ReptileDistil, role: student, method: reptile, case: reptile, teacher: bert_base, student: tinybert6, augment: false,
         scores: {glue/sst2: {accuracy: 92.2}, glue/mrpc: {f1: 91.6, accuracy: 87.7}, glue/stsb: {pearson: 89.5, spearman: 89.3}, glue/qqp: {f1: 87.6, accuracy: 90.1}, glue/mnli: {accuracy: 83.7, accuracy_mismatched: 83.7}, glue/qnli: {accuracy: 90.5}, glue/rte: {accuracy: 75.3}}}
      - {name: KNN, role: student, method: knn, case: knn, teacher: bert_base, student: tinybert6, augment: false,
         scores: {glue/sst2: {accuracy: 92.5}, glue/mrpc: {f1: 92.5, accuracy: 89.64}, glue/stsb: {pearson: 89.7, spearman: 89.5}, glue/qqp: {f1: 87.7, accuracy: 90.9}, glue/mnli: {accuracy: 84.5, accuracy_mismatched: 84.5}, glue/qnli: {accuracy: 90.8}, glue/rte: {accuracy: 75.8}}}
