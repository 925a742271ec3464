# @package _global_
# DistilBERT's objective (Sanh et al., 2019) on a task: alpha_soft·soft + alpha_task·task + alpha_cos·cosine
alpha_soft: 5
alpha_task: 2
alpha_cos: 1
temperature: 2

terms:
  soft:
    weight: ${alpha_soft}
    temperature: ${temperature}
  task:
    weight: ${alpha_task}
  cosine:
    weight: ${alpha_cos}
