# @package _global_
# FCD's search, section 4.2: 144 points, or 48 on CoLA, then 4 seeds. Most sweeps here include it.
defaults: [/sweep/fcd/_setup, _self_]

sweep:
  axes:
    method: fcd
  stages:
    search:
      axes:
        epochs: {by: task, glue/cola: 25, default: [3, 5, 10]}
        lr: [5e-6, 1e-5, 2e-5]
        alpha: {by: method, fcd: [0.1, 0.2, 0.4, 1]}
        beta: {by: method, fcd: [0.1, 0.2, 0.4, 1]}
    final:
      axes:
        epochs: {by: task, glue/cola: 25}  # not searched, so not carried over
        seed: range(1, 5)
