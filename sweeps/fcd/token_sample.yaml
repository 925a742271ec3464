# @package _global_
# Figure 3, right: each kind of relation alone, both, and neither.
# Our choices: all of Table 1's tasks, and grid.yaml's search for each case, over the weights that it has.
defaults: [/sweep/fcd/_setup, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mnli, glue/qnli, glue/qqp, glue/rte, glue/stsb, glue/mrpc, glue/cola]
  cases:
    neither: {method: finetune}
    token: {method: fcd, terms.sample_correlation.enabled: false}
    sample: {method: fcd, terms.token_correlation.enabled: false}
    both: {method: fcd}
  stages:
    search:
      axes:
        epochs: {by: task, glue/cola: 25, default: [3, 5, 10]}
        lr: [5e-6, 1e-5, 2e-5]
        alpha: {by: case, token: [0.1, 0.2, 0.4, 1], both: [0.1, 0.2, 0.4, 1]}
        beta: {by: case, sample: [0.1, 0.2, 0.4, 1], both: [0.1, 0.2, 0.4, 1]}
    final:
      axes:
        epochs: {by: task, glue/cola: 25}
        seed: range(1, 5)
