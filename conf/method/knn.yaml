# @package _global_
# Intra-class KNN (Saadi et al., 2023): alpha_1·intra_class_knn + alpha_2·soft + alpha_3·task
alpha_1: 0.01
alpha_2: 0.5
alpha_3: 0.5
temperature: 5
k: 3
tokens: all      # or first, mean
bin_width: null  # in regression, of the scores that make a class; null: equal scores

lr: 3e-5
epochs: 5
select: best

terms:
  intra_class_knn:
    weight: ${alpha_1}
    k: ${k}
    tokens: ${tokens}
    bin_width: ${bin_width}
  soft:
    weight: ${alpha_2}
    temperature: ${temperature}
  task:
    weight: ${alpha_3}
