# Scores x100, as printed. Tables 4 and 5 hold no scores: one has changes relative to FSD, the other standard deviations.
citation: "Jung, Kim, Na and Kim (2022), Feature Structure Distillation with Centered Kernel Alignment in BERT Transferring"
tables:
  - table: Table 2
    split: dev
    sweep: fsd/main
    note: &note >-
      The students' scores are means of 6 runs. Left out: their standard deviations, and a second teacher row
      copied from Hugging Face, some of whose numbers (93.95 on STS-B, 90.61 on MNLI) seem to be in the wrong columns.
    rows:
      - {name: "BERT-base (teacher)", role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {glue/wnli: {accuracy: 56.34}, glue/rte: {accuracy: 66.79},
                  glue/stsb: {pearson: 88.78, spearman: 88.48}, glue/cola: {matthews: 55.47},
                  glue/mrpc: {f1: 86.00, accuracy: 81.10}}}
      - {name: "VKD", role: student, method: kd, case: vkd, teacher: bert_base, student: bert6, augment: false,
         remarks: {glue/stsb: "This KD probably has no soft term: the authors' script takes a softmax over one logit. Ours takes the squared error."},
         scores: {glue/wnli: {accuracy: 54.37}, glue/rte: {accuracy: 65.40},
                  glue/stsb: {pearson: 88.16, spearman: 87.83}, glue/cola: {matthews: 41.46},
                  glue/mrpc: {f1: 86.24, accuracy: 80.75}}}
      - {name: "PKD", role: student, method: pkd, case: pkd, teacher: bert_base, student: bert6, augment: false,
         remarks: &pkd {all: "By sections 3.1 and 3.2, this PKD has no soft targets, and perhaps one layer. Ours has soft targets and five layers."},
         scores: {glue/wnli: {accuracy: 54.37}, glue/rte: {accuracy: 63.90},
                  glue/stsb: {pearson: 88.45, spearman: 88.08}, glue/cola: {matthews: 41.87},
                  glue/mrpc: {f1: 86.37, accuracy: 80.98}}}
      - {name: "MiniLM", role: student, method: minilm, case: minilm, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/wnli: {accuracy: 48.45}, glue/rte: {accuracy: 61.49},
                  glue/stsb: {pearson: 87.82, spearman: 87.49}, glue/cola: {matthews: 33.34},
                  glue/mrpc: {f1: 84.57, accuracy: 78.13}}}
      - {name: "RKD", role: student, method: rkd, case: rkd, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/wnli: {accuracy: 51.83}, glue/rte: {accuracy: 65.22},
                  glue/stsb: {pearson: 88.43, spearman: 88.12}, glue/cola: {matthews: 43.07},
                  glue/mrpc: {f1: 86.87, accuracy: 81.84}}}
      - {name: "FSD", role: student, method: fsd, case: fsd, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/wnli: {accuracy: 55.49}, glue/rte: {accuracy: 66.61},
                  glue/stsb: {pearson: 88.69, spearman: 88.33}, glue/cola: {matthews: 43.03},
                  glue/mrpc: {f1: 87.10, accuracy: 82.20}}}

  - table: Table 3
    split: dev
    sweep: fsd/main
    note: *note
    rows:
      - {name: "BERT-base (teacher)", role: teacher, method: null, case: null, teacher: bert_base, student: null, augment: false,
         scores: {glue/sst2: {accuracy: 92.09}, glue/qnli: {accuracy: 91.60},
                  glue/qqp: {accuracy: 91.07, f1: 88.06}, glue/mnli: {accuracy: 84.70, accuracy_mismatched: 84.65}}}
      - {name: "VKD", role: student, method: kd, case: vkd, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/sst2: {accuracy: 90.92}, glue/qnli: {accuracy: 88.46},
                  glue/qqp: {accuracy: 91.03, f1: 87.96}, glue/mnli: {accuracy: 82.20, accuracy_mismatched: 82.85}}}
      - {name: "PKD", role: student, method: pkd, case: pkd, teacher: bert_base, student: bert6, augment: false,
         remarks: *pkd,
         scores: {glue/sst2: {accuracy: 90.77}, glue/qnli: {accuracy: 88.57},
                  glue/qqp: {accuracy: 91.00, f1: 87.92}, glue/mnli: {accuracy: 82.27, accuracy_mismatched: 82.57}}}
      - {name: "MiniLM", role: student, method: minilm, case: minilm, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/sst2: {accuracy: 90.23}, glue/qnli: {accuracy: 89.48},
                  glue/qqp: {accuracy: 90.53, f1: 87.21}, glue/mnli: {accuracy: 82.23, accuracy_mismatched: 82.58}}}
      - {name: "RKD", role: student, method: rkd, case: rkd, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/sst2: {accuracy: 91.02}, glue/qnli: {accuracy: 88.91},
                  glue/qqp: {accuracy: 91.21, f1: 88.13}, glue/mnli: {accuracy: 82.39, accuracy_mismatched: 82.92}}}
      - {name: "FSD", role: student, method: fsd, case: fsd, teacher: bert_base, student: bert6, augment: false,
         scores: {glue/sst2: {accuracy: 91.04}, glue/qnli: {accuracy: 88.97},
                  glue/qqp: {accuracy: 91.19, f1: 88.14}, glue/mnli: {accuracy: 82.42, accuracy_mismatched: 83.00}}}
