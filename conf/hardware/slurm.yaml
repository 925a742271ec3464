# @package _global_
# A SLURM cluster that shares output_dir with this machine. null takes the default that is named.
defaults:
  - override /hydra/launcher: kdbench_slurm

hardware:
  partition: null      # the cluster's
  account: null
  qos: null
  constraint: null
  minutes: null        # 240. A run that needs longer saves, and is requeued
  gpus: 1              # or 0
  gpu_type: null
  cpus: null           # 4
  memory_gb: null      # the cluster's
  setup: []            # shell lines that run first, such as module load cuda
  max_parallel: null   # 256 jobs at once
  runs_per_job: 1
