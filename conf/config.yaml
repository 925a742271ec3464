# Later entries win, and the command line wins over all. docs/config.md describes every key.
defaults:
  - _self_
  - task: glue/sst2
  - teacher: bert_base
  - student: bert6
  - method: kd
  - hardware: auto
  - sweep: null
  - preset: null
  - override hydra/sweeper: kdbench
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The student's training. A method may bring other defaults, and adds its own knobs at this level.
seed: 0
lr: 5e-5
epochs: 3
batch_size: 32
max_length: 128
select: last
padding: mask
train:
  schedule: linear
  warmup: 0
  weight_decay: 0
  clip: 1
  accumulation: 1
  max_steps: null
  dropout: null
  freeze: []
  score_steps: null
  patience: null
  optimizer: null
  layer_decay: 1
  gradient_checkpointing: false
  metrics: {}
  primary_metric: null
  callbacks: {}

teacher:
  checkpoint: null
  revision: null
  run: null
  finetune: true
  labels: null
  from_table: false
  columns: null
  values: auto
  force: false
  seed: 0
  lr: 2e-5
  epochs: 3
  batch_size: 32
  max_length: ${max_length}
  select: last
  train:
    schedule: linear
    warmup: 0
    weight_decay: 0
    clip: 1
    accumulation: 1
    max_steps: null
    dropout: null
    freeze: []
    score_steps: null
    patience: null
    optimizer: null
    layer_decay: 1
    gradient_checkpointing: false
    metrics: {}
    primary_metric: null
    callbacks: {}

student:
  checkpoint: null
  revision: null
  run: null
  from_teacher: false
  layers: null
  pick: bottom
  first_token: auto
  width: null
  heads: null
  ffn: null
  fit: auto
  vocabulary: null

task:
  unlabeled: null
  class_weights: null
  holdout: null
  extra: {}

method:
  gradient_share: null

augment: false
augmentation:
  checkpoint: google-bert/bert-base-uncased
  revision: null
  candidates: 15
  p: 0.4
  copies: null
  glove: null
  seed: 0

max_train: null
max_eval: null
data_dir: ${oc.env:KDBENCH_DATA,null}
output_dir: ${oc.env:KDBENCH_HOME,outputs}
keep: all
budget: null
force: false
dry_run: false

hardware:
  device: auto
  threads: null
  precision: fp32
  devices_per_run: ${world_size:}   # 1, unless torchrun has started several processes
speed:
  pack: true
  attention: masked
  compile: false
  onednn: true
cache:
  enabled: auto
  budget_gb: 20
checkpoint:
  every_seconds: 60
  every_steps: null
  paused_gb: 20
log:
  every: 10
  score_every: 1
  gradient_shares: true
report:
  enabled: auto
wandb:
  mode: auto
  project: ${oc.env:WANDB_PROJECT,kdbench}
  entity: null

hydra:
  output_subdir: null
  job:
    chdir: false
  help:
    template: |
      kdbench: task-specific knowledge distillation of Transformers

      Usage: kdbench run [-m] [OVERRIDES], or python launch.py [-m] [OVERRIDES]

        kdbench run sweep=quickstart
        kdbench run -m method=ckd task=glue/sst2 lambda_wr=0.1,1,10
        kdbench run method=ckd preset=laptop max_train=4000 dry_run=true

      == Groups (group=option) ==
      $APP_CONFIG_GROUPS
      == Config (key=value). Name a method before --help to see its knobs ==
      $CONFIG
      --hydra-help lists Hydra's own flags.
