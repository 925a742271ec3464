citation: "Huang, Guo and Wang (2023), Towards Efficient Pre-Trained Language Model via Feature Correlation Distillation"
tables:
  - table: Table 1
    split: test
    sweep: fcd/main
    note: >-
      Means of 4 runs. The caption names accuracy for MRPC and QQP, and both correlations for STS-B. We
      follow section 4.3, which has F1 for MRPC and Spearman for STS-B, and take QQP as F1, by its size. The
      MiniLM rows are released models that kdbench does not have.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 93.4}, glue/mnli: {accuracy: 84.5}, glue/qnli: {accuracy: 91.5}, glue/qqp: {f1: 72.3}, glue/rte: {accuracy: 66.8}, glue/stsb: {spearman: 85.2}, glue/mrpc: {f1: 88.3}, glue/cola: {matthews: 52.8}}}
      - {name: BERT-small6, role: student, method: finetune, case: finetune, teacher: null, student: bert6, augment: false,
         scores: {glue/sst2: {accuracy: 90.7}, glue/mnli: {accuracy: 81.2}, glue/qnli: {accuracy: 87.9}, glue/qqp: {f1: 69.4}, glue/rte: {accuracy: 64.3}, glue/stsb: {spearman: 79.8}, glue/mrpc: {f1: 83.7}, glue/cola: {matthews: 41.4}}}
      - {name: BERT-PKD6, role: student, method: pkd, case: pkd, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/sst2: {accuracy: 92.0}, glue/mnli: {accuracy: 81.5}, glue/qnli: {accuracy: 89.0}, glue/qqp: {f1: 70.7}, glue/rte: {accuracy: 65.5}, glue/stsb: {spearman: 81.6}, glue/mrpc: {f1: 85.0}, glue/cola: {matthews: 43.5}}}
      - {name: DistilBERT6, role: student, method: finetune, case: distilbert, teacher: null, student: distilbert, augment: false,
         scores: {glue/sst2: {accuracy: 92.5}, glue/mnli: {accuracy: 82.6}, glue/qnli: {accuracy: 88.9}, glue/qqp: {f1: 70.1}, glue/rte: {accuracy: 58.4}, glue/stsb: {spearman: 81.3}, glue/mrpc: {f1: 86.9}, glue/cola: {matthews: 49.0}}}
      - {name: TinyBERT6, role: student, method: tinybert, case: tinybert, teacher: bert_base, student: tinybert6, augment: false,
         scores: {glue/sst2: {accuracy: 92.1}, glue/mnli: {accuracy: 82.8}, glue/qnli: {accuracy: 89.8}, glue/qqp: {f1: 71.2}, glue/rte: {accuracy: 70.0}, glue/stsb: {spearman: 83.9}, glue/mrpc: {f1: 88.0}, glue/cola: {matthews: 51.1}}}
      - {name: MiniLM6, role: student, method: minilm, case: minilm, teacher: bert_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 92.0}, glue/mnli: {accuracy: 83.0}, glue/qnli: {accuracy: 91.1}, glue/qqp: {f1: 71.4}, glue/rte: {accuracy: 70.8}, glue/stsb: {spearman: 84.2}, glue/mrpc: {f1: 88.5}, glue/cola: {matthews: 49.2}}}
      - {name: MiniLMv2-6, role: student, method: minilm_v2, case: minilm_v2, teacher: bert_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 92.4}, glue/mnli: {accuracy: 83.4}, glue/qnli: {accuracy: 90.0}, glue/qqp: {f1: 71.5}, glue/rte: {accuracy: 71.3}, glue/stsb: {spearman: 84.5}, glue/mrpc: {f1: 88.6}, glue/cola: {matthews: 51.8}}}
      - {name: FCD, role: student, method: fcd, case: fcd, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/sst2: {accuracy: 92.8}, glue/mnli: {accuracy: 83.8}, glue/qnli: {accuracy: 91.3}, glue/qqp: {f1: 72.0}, glue/rte: {accuracy: 71.7}, glue/stsb: {spearman: 84.8}, glue/mrpc: {f1: 89.1}, glue/cola: {matthews: 52.0}}}
  - table: Table 1
    split: test
    sweep: fcd/roberta
    note: >-
      The RoBERTa rows. Metrics are read as for the BERT rows.
    rows:
      - {name: RoBERTa-base, role: teacher, method: null, case: null, teacher: roberta_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 95.3}, glue/mnli: {accuracy: 87.2}, glue/qnli: {accuracy: 93.2}, glue/qqp: {f1: 73.8}, glue/rte: {accuracy: 72.7}, glue/stsb: {spearman: 88.4}, glue/mrpc: {f1: 90.1}, glue/cola: {matthews: 62.0}}}
      - {name: RoBERTa-small6, role: student, method: finetune, case: finetune, teacher: null, student: roberta6, augment: false,
         scores: {glue/sst2: {accuracy: 92.3}, glue/mnli: {accuracy: 83.1}, glue/qnli: {accuracy: 90.4}, glue/qqp: {f1: 72.1}, glue/rte: {accuracy: 68.4}, glue/stsb: {spearman: 86.8}, glue/mrpc: {f1: 87.5}, glue/cola: {matthews: 54.1}}}
      - {name: MiniLMv2-6, role: student, method: minilm_v2, case: minilm_v2, teacher: roberta_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 93.5}, glue/mnli: {accuracy: 84.3}, glue/qnli: {accuracy: 91.6}, glue/qqp: {f1: 72.8}, glue/rte: {accuracy: 72.1}, glue/stsb: {spearman: 87.5}, glue/mrpc: {f1: 88.2}, glue/cola: {matthews: 57.8}}}
      - {name: FCD, role: student, method: fcd, case: fcd, teacher: roberta_base, student: from_teacher, augment: false,
         scores: {glue/sst2: {accuracy: 93.8}, glue/mnli: {accuracy: 85.6}, glue/qnli: {accuracy: 92.0}, glue/qqp: {f1: 73.5}, glue/rte: {accuracy: 72.5}, glue/stsb: {spearman: 88.3}, glue/mrpc: {f1: 89.6}, glue/cola: {matthews: 60.3}}}
  - table: Table 1
    split: test
    sweep: fcd/gpt2
    note: >-
      The GPT-2 rows, with no score for the teacher. Metrics are read as for the BERT rows.
    rows:
      - {name: DistilGPT2, role: student, method: finetune, case: finetune, teacher: null, student: distilgpt2, augment: false,
         scores: {glue/sst2: {accuracy: 90.7}, glue/mnli: {accuracy: 81.6}, glue/qnli: {accuracy: 87.9}, glue/qqp: {f1: 66.8}, glue/rte: {accuracy: 68.3}, glue/stsb: {spearman: 79.6}, glue/mrpc: {f1: 87.9}, glue/cola: {matthews: 39.4}}}
      - {name: FCD, role: student, method: fcd, case: fcd, teacher: gpt2, student: distilgpt2, augment: false,
         scores: {glue/sst2: {accuracy: 92.0}, glue/mnli: {accuracy: 83.4}, glue/qnli: {accuracy: 88.5}, glue/qqp: {f1: 70.6}, glue/rte: {accuracy: 70.2}, glue/stsb: {spearman: 81.6}, glue/mrpc: {f1: 88.4}, glue/cola: {matthews: 42.3}}}
  - table: Table 2
    split: test
    sweep: fcd/distances
    note: >-
      No split or metric is named. They are Table 1's, whose FCD scores recur in the row for Pearson.
    rows:
      - {name: FCD (KL), role: student, method: fcd, case: kl, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.3}, glue/qqp: {f1: 71.2}, glue/rte: {accuracy: 70.7}}}
      - {name: FCD (MSE), role: student, method: fcd, case: mse, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.6}, glue/qqp: {f1: 71.6}, glue/rte: {accuracy: 71.2}}}
      - {name: FCD (Pearson), role: student, method: fcd, case: pearson, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.8}, glue/qqp: {f1: 72.0}, glue/rte: {accuracy: 71.7}}}
  - table: Table 3
    split: test
    sweep: fcd/layers
    note: >-
      No split or metric is named. They are Table 1's, whose FCD scores recur in the row Uniform.
    rows:
      - {name: Top, role: student, method: fcd, case: top, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 82.9}, glue/cola: {matthews: 50.7}}}
      - {name: Uniform, role: student, method: fcd, case: uniform, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.8}, glue/cola: {matthews: 52.0}}}
      - {name: Bottom, role: student, method: fcd, case: bottom, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.3}, glue/cola: {matthews: 51.5}}}
  - table: Table 4
    split: test
    sweep: fcd/normalizations
    note: >-
      No split or metric is named. They are Table 1's, whose FCD scores recur in the row for L2. PLC is the
      Pearson loss.
    rows:
      - {name: LayerNorm + KL, role: student, method: fcd, case: layer_kl, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.4}, glue/qqp: {f1: 71.5}, glue/cola: {matthews: 51.4}}}
      - {name: LayerNorm + MSE, role: student, method: fcd, case: layer_mse, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.6}, glue/qqp: {f1: 71.8}, glue/cola: {matthews: 51.5}}}
      - {name: PreNorm + PLC, role: student, method: fcd, case: none_pearson, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.3}, glue/qqp: {f1: 71.2}, glue/cola: {matthews: 51.7}}}
      - {name: Softmax + PLC, role: student, method: fcd, case: softmax_pearson, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.4}, glue/qqp: {f1: 71.7}, glue/cola: {matthews: 51.5}}}
      - {name: L2 + PLC, role: student, method: fcd, case: l2_pearson, teacher: bert_base, student: from_teacher, augment: false,
         scores: {glue/mnli: {accuracy: 83.8}, glue/qqp: {f1: 72.0}, glue/cola: {matthews: 52.0}}}
  - table: Table 5
    split: dev
    sweep: fcd/squad
    note: >-
      No split is named. We take it as dev, since SQuAD's test sets are not public.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {squad: {f1: 88.7}, squad_v2: {f1: 78.8}}}
      - {name: DistilBERT6, role: student, method: finetune, case: distilbert, teacher: null, student: distilbert, augment: false,
         scores: {squad: {f1: 86.2}, squad_v2: {f1: 69.5}}}
      - {name: TinyBERT6, role: student, method: tinybert, case: tinybert, teacher: bert_base, student: tinybert6, augment: false,
         scores: {squad: {f1: 87.5}, squad_v2: {f1: 77.7}}}
      - {name: FCD, role: student, method: fcd, case: fcd, teacher: bert_base, student: from_teacher, augment: false,
         scores: {squad: {f1: 88.2}, squad_v2: {f1: 78.4}}}
