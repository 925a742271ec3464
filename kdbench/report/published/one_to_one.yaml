citation: "Saadi, Mitrović and Granitzer (2023), Learn From One Specialized Sub-Teacher: One-to-One Mapping for Feature-Based Knowledge Distillation"
tables:
  - table: Table 1
    split: dev
    sweep: one_to_one/standalone
    note: >-
      3 epochs; students are means of 5 seeds. One-to-One's weight is 0.5, on the smaller scale of the
      authors' code. The paper gives 128 tokens; the authors' scripts take 384 on SQuAD and 512 on IMDB.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {squad: {exact_match: 80.36, f1: 88.13}}}
      - {name: DistilBERT-FT, role: student, method: finetune, case: finetune, teacher: null, student: distilbert, augment: false,
         scores: {squad: {exact_match: 77.43, f1: 85.67}}}
      - {name: DistilBERT-CosD, role: student, method: cosine, case: cosine, teacher: bert_base, student: distilbert, augment: false,
         scores: {squad: {exact_match: 77.82, f1: 85.92}}}
      - {name: DistilBERT-MSE, role: student, method: mse, case: mse, teacher: bert_base, student: distilbert, augment: false,
         scores: {squad: {exact_match: 77.72, f1: 85.86}}}
      - {name: One-to-One, role: student, method: one_to_one, case: one_to_one, teacher: bert_base, student: distilbert, augment: false,
         scores: {squad: {exact_match: 78.79, f1: 86.95}}}
  - table: Table 1
    split: test
    sweep: one_to_one/standalone
    note: >-
      3 epochs; students are means of 5 seeds. One-to-One's weight is 0.5, on the smaller scale of the
      authors' code. The paper gives 128 tokens; the authors' scripts take 384 on SQuAD and 512 on IMDB.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {imdb: {accuracy: 94.06}}}
      - {name: DistilBERT-FT, role: student, method: finetune, case: finetune, teacher: null, student: distilbert, augment: false,
         scores: {imdb: {accuracy: 93.19}}}
      - {name: DistilBERT-CosD, role: student, method: cosine, case: cosine, teacher: bert_base, student: distilbert, augment: false,
         scores: {imdb: {accuracy: 93.66}}}
      - {name: DistilBERT-MSE, role: student, method: mse, case: mse, teacher: bert_base, student: distilbert, augment: false,
         scores: {imdb: {accuracy: 93.49}}}
      - {name: One-to-One, role: student, method: one_to_one, case: one_to_one, teacher: bert_base, student: distilbert, augment: false,
         scores: {imdb: {accuracy: 93.87}}}
  - table: Table 2
    split: dev
    sweep: one_to_one/standalone_long
    note: >-
      10 epochs; students are means of 5 seeds. One-to-One's weight is 0.5, on the smaller scale of the
      authors' code. The paper gives 128 tokens; the authors' scripts take 384 on SQuAD and 512 on IMDB.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {squad: {exact_match: 80.36, f1: 88.13}}}
      - {name: DistilBERT-FT, role: student, method: finetune, case: finetune, teacher: null, student: distilbert, augment: false,
         scores: {squad: {exact_match: 74.32, f1: 83.69}}}
      - {name: DistilBERT-CosD, role: student, method: cosine, case: cosine, teacher: bert_base, student: distilbert, augment: false,
         scores: {squad: {exact_match: 75.78, f1: 84.57}}}
      - {name: DistilBERT-MSE, role: student, method: mse, case: mse, teacher: bert_base, student: distilbert, augment: false,
         scores: {squad: {exact_match: 75.17, f1: 84.25}}}
      - {name: One-to-One, role: student, method: one_to_one, case: one_to_one, teacher: bert_base, student: distilbert, augment: false,
         scores: {squad: {exact_match: 79.46, f1: 87.48}}}
  - table: Table 2
    split: test
    sweep: one_to_one/standalone_long
    note: >-
      10 epochs; students are means of 5 seeds. One-to-One's weight is 0.5, on the smaller scale of the
      authors' code. The paper gives 128 tokens; the authors' scripts take 384 on SQuAD and 512 on IMDB.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {imdb: {accuracy: 94.06}}}
      - {name: DistilBERT-FT, role: student, method: finetune, case: finetune, teacher: null, student: distilbert, augment: false,
         scores: {imdb: {accuracy: 92.71}}}
      - {name: DistilBERT-CosD, role: student, method: cosine, case: cosine, teacher: bert_base, student: distilbert, augment: false,
         scores: {imdb: {accuracy: 93.90}}}
      - {name: DistilBERT-MSE, role: student, method: mse, case: mse, teacher: bert_base, student: distilbert, augment: false,
         scores: {imdb: {accuracy: 93.82}}}
      - {name: One-to-One, role: student, method: one_to_one, case: one_to_one, teacher: bert_base, student: distilbert, augment: false,
         scores: {imdb: {accuracy: 93.96}}}
  - table: Table 3
    split: dev
    sweep: one_to_one/main
    note: >-
      Students are means of 5 seeds. The paper names no casing; the authors' command has a cased student.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base_cased, student: null, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 87.86}, glue/rte: {accuracy: 66.79}, glue/cola: {matthews: 54.84}, glue/sst2: {accuracy: 90.02}, glue/stsb: {pearson+spearman: 89.30}, glue/mnli: {accuracy: 82.85}, glue/qnli: {accuracy: 90.70}, glue/qqp: {f1+accuracy: 88.04}}}
      - {name: DistilBERT-FT, role: student, method: finetune, case: finetune, teacher: null, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 84.48}, glue/rte: {accuracy: 56.17}, glue/cola: {matthews: 44.28}, glue/sst2: {accuracy: 89.54}, glue/stsb: {pearson+spearman: 85.40}, glue/mnli: {accuracy: 80.41}, glue/qnli: {accuracy: 86.71}, glue/qqp: {f1+accuracy: 87.79}}}
      - {name: DistilBERT-CosD, role: student, method: cosine, case: cosine, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 85.38}, glue/rte: {accuracy: 63.75}, glue/cola: {matthews: 46.82}, glue/sst2: {accuracy: 89.79}, glue/stsb: {pearson+spearman: 85.59}, glue/mnli: {accuracy: 80.51}, glue/qnli: {accuracy: 88.62}, glue/qqp: {f1+accuracy: 87.78}}}
      - {name: DistilBERT-MSE, role: student, method: mse, case: mse, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 86.04}, glue/rte: {accuracy: 62.38}, glue/cola: {matthews: 47.35}, glue/sst2: {accuracy: 89.79}, glue/stsb: {pearson+spearman: 85.42}, glue/mnli: {accuracy: 80.12}, glue/qnli: {accuracy: 88.13}, glue/qqp: {f1+accuracy: 87.90}}}
      - {name: DistilBERT-PKD, role: student, method: pkd, case: pkd, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 86.06}, glue/rte: {accuracy: 62.24}, glue/cola: {matthews: 47.28}, glue/sst2: {accuracy: 90.05}, glue/stsb: {pearson+spearman: 85.77}, glue/mnli: {accuracy: 81.62}, glue/qnli: {accuracy: 87.16}, glue/qqp: {f1+accuracy: 88.33}}}
      - {name: DistilBERT-KD, role: student, method: kd, case: kd, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         remarks: {glue/stsb: "This KD probably has no soft term: the authors' script takes a softmax over one logit. Ours takes the squared error."},
         scores: {glue/mrpc: {f1+accuracy: 84.56}, glue/rte: {accuracy: 56.53}, glue/cola: {matthews: 45.86}, glue/sst2: {accuracy: 89.63}, glue/stsb: {pearson+spearman: 85.50}, glue/mnli: {accuracy: 80.51}, glue/qnli: {accuracy: 87.71}, glue/qqp: {f1+accuracy: 87.60}}}
      - {name: One-to-One, role: student, method: one_to_one, case: one_to_one, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 86.57}, glue/rte: {accuracy: 63.83}, glue/cola: {matthews: 50.73}, glue/sst2: {accuracy: 90.44}, glue/stsb: {pearson+spearman: 85.66}, glue/mnli: {accuracy: 82.76}, glue/qnli: {accuracy: 89.54}, glue/qqp: {f1+accuracy: 88.04}}}
  - table: Table 4
    split: dev
    sweep: one_to_one/mask_p
    note: >-
      5 epochs; students are means of 5 seeds.
    rows:
      - {name: BERT-base, role: teacher, method: null, case: null, teacher: bert_base_cased, student: null, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 87.86}, glue/rte: {accuracy: 66.79}, glue/cola: {matthews: 54.84}, glue/sst2: {accuracy: 90.02}, glue/stsb: {pearson+spearman: 89.30}, glue/mnli: {accuracy: 82.85}, glue/qnli: {accuracy: 90.70}, glue/qqp: {f1+accuracy: 88.04}}}
      - {name: One-to-One, role: student, method: one_to_one, case: unmasked, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 86.03}, glue/rte: {accuracy: 64.19}, glue/cola: {matthews: 53.21}, glue/sst2: {accuracy: 89.91}, glue/stsb: {pearson+spearman: 85.88}, glue/mnli: {accuracy: 82.29}, glue/qnli: {accuracy: 89.09}, glue/qqp: {f1+accuracy: 88.28}}}
      - {name: Masked (80%), role: student, method: one_to_one_masked, case: masked_80, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 85.79}, glue/rte: {accuracy: 64.55}, glue/cola: {matthews: 53.16}, glue/sst2: {accuracy: 90.18}, glue/stsb: {pearson+spearman: 85.94}, glue/mnli: {accuracy: 82.41}, glue/qnli: {accuracy: 89.44}, glue/qqp: {f1+accuracy: 88.32}}}
      - {name: Masked (70%), role: student, method: one_to_one_masked, case: masked_70, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 86.18}, glue/rte: {accuracy: 64.84}, glue/cola: {matthews: 52.71}, glue/sst2: {accuracy: 89.63}, glue/stsb: {pearson+spearman: 85.97}, glue/mnli: {accuracy: 82.28}, glue/qnli: {accuracy: 89.37}, glue/qqp: {f1+accuracy: 88.32}}}
  - table: Table 4
    split: dev
    sweep: one_to_one/grid
    note: >-
      Each task's highest mean over the shares of kept units, so the score is the one that was picked.
    rows:
      - {name: Masked (best), role: student, method: one_to_one_masked, case: null, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 86.45}, glue/rte: {accuracy: 65.05}, glue/cola: {matthews: 53.16}, glue/sst2: {accuracy: 90.18}, glue/stsb: {pearson+spearman: 85.97}, glue/mnli: {accuracy: 82.42}, glue/qnli: {accuracy: 89.44}, glue/qqp: {f1+accuracy: 88.37}}}
  - table: Table 5
    split: dev
    sweep: one_to_one/terms
    note: >-
      No split or metric is named. They are Table 3's, whose One-to-One scores recur in the last row. The row
      CE + R prints 85.25 for both SST-2 and STS-B, and an average that is not that of its scores.
    rows:
      - {name: CE + l, role: student, method: one_to_one, case: attract, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 86.85}, glue/rte: {accuracy: 63.61}, glue/cola: {matthews: 48.24}, glue/sst2: {accuracy: 90.87}, glue/stsb: {pearson+spearman: 85.47}, glue/qnli: {accuracy: 89.63}, glue/mnli: {accuracy: 81.85}, glue/qqp: {f1+accuracy: 87.60}}}
      - {name: CE + R, role: student, method: one_to_one, case: repel, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 75.85}, glue/rte: {accuracy: 53.79}, glue/cola: {matthews: 34.71}, glue/sst2: {accuracy: 85.25}, glue/stsb: {pearson+spearman: 85.25}, glue/qnli: {accuracy: 85.66}, glue/mnli: {accuracy: 74.43}, glue/qqp: {f1+accuracy: 87.69}}}
      - {name: CE + R + l, role: student, method: one_to_one, case: both, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mrpc: {f1+accuracy: 86.57}, glue/rte: {accuracy: 63.83}, glue/cola: {matthews: 50.73}, glue/sst2: {accuracy: 90.44}, glue/stsb: {pearson+spearman: 85.66}, glue/qnli: {accuracy: 89.54}, glue/mnli: {accuracy: 82.76}, glue/qqp: {f1+accuracy: 88.04}}}
  - table: Table 6
    split: dev
    sweep: one_to_one/srrl
    note: >-
      No split, metric or model is named. We take Table 3's.
    rows:
      - {name: SRRL, role: student, method: srrl, case: srrl, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/qnli: {accuracy: 88.04}, glue/rte: {accuracy: 63.68}}}
      - {name: SRRL with One-to-One, role: student, method: srrl, case: srrl_one_to_one, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/qnli: {accuracy: 88.68}, glue/rte: {accuracy: 64.10}}}
  - table: Table 8
    split: dev
    sweep: one_to_one/batch_sizes
    note: >-
      No split or metric is named. They are Table 3's, whose One-to-One scores recur in the last row.
    rows:
      - {name: Batch size 4, role: student, method: one_to_one, case: batch_4, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mnli: {accuracy: 82.41}, glue/qnli: {accuracy: 89.43}, glue/sst2: {accuracy: 90.18}, glue/rte: {accuracy: 63.24}}}
      - {name: Batch size 8, role: student, method: one_to_one, case: batch_8, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mnli: {accuracy: 82.54}, glue/qnli: {accuracy: 89.53}, glue/sst2: {accuracy: 90.44}, glue/rte: {accuracy: 65.85}}}
      - {name: Batch size 16, role: student, method: one_to_one, case: batch_16, teacher: bert_base_cased, student: distilbert_cased, augment: false,
         scores: {glue/mnli: {accuracy: 82.76}, glue/qnli: {accuracy: 89.54}, glue/sst2: {accuracy: 90.44}, glue/rte: {accuracy: 63.83}}}
