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
  nodes: 1             # over which devices_per_run is spread
  gpus: 1              # for each of devices_per_run, or 0
  gpu_type: null
  cpus: null           # 4 for each of devices_per_run, or one for each of runs_per_gpu
  memory_gb: null      # the cluster's
  setup: []            # shell lines that run first, such as module load cuda
  max_parallel: null   # 256 jobs at once
  runs_per_gpu: 1      # students that train at once in a job, on its GPU, cores and memory
  runs_per_job: 1      # students that a job trains in all; at least runs_per_gpu
