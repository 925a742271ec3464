# @package _global_
# Table 3, with the settings of section 4.2. KD's soft targets weigh 0.4, the paper's pick of 0.4, 0.5
# and 0.6. Our reading of its other weights of 1: they cover KD's task loss, and both terms of cosine and MSE.
defaults: [/sweep/one_to_one/_glue, _self_]

sweep:
  axes:
    task: [glue/mrpc, glue/rte, glue/cola, glue/sst2, glue/stsb, glue/mnli, glue/qnli, glue/qqp]
    seed: range(1, 6)
  cases:
    finetune: {method: finetune}
    cosine: {method: cosine, alpha: 1, beta: 1}
    mse: {method: mse, alpha: 1, beta: 1}
    pkd: {method: pkd, epochs: 4}  # its defaults are the paper's: 0.5, 100 and temperature 5
    kd: {method: kd, temperature: 2, terms.task.weight: 1, terms.soft.weight: 0.4}
    one_to_one: {method: one_to_one}
