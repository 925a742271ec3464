# @package _global_
# all-MiniLM-L6-v2 into its own first two layers: a real task takes minutes on a CPU.
defaults:
  - override /teacher: minilm
  - override /student: minilm2
