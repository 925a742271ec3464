# @package _global_
# Several runs at once: on every visible GPU, or else on shares of the CPU's cores.
defaults:
  - override /hydra/launcher: kdbench_local

hardware:
  runs_per_gpu: 1
  slots: null          # runs at once. On a CPU: one a core, up to 8 and as memory allows
