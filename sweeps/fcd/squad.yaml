# @package _global_
# Table 5: question answering. The paper gives no settings for it.
# Our choices: GLUE's search and seeds, the task's own windows of 384 tokens, and main.yaml's baselines.
defaults: [/sweep/fcd/grid, _self_]

sweep:
  axes:
    task: [squad, squad_v2]
  cases:
    distilbert: {method: finetune, student: distilbert}
    tinybert: {method: tinybert, student: tinybert6}
    fcd: {method: fcd}
