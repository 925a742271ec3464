# @package _global_
# Contextual Knowledge Distillation (Park et al., 2021):
# (1 - alpha)·task + alpha·soft + lambda_ckd·(word_pair + lambda_wr·word_angle + layer_pair + lambda_ltr·layer_angle)
alpha: 0.9
temperature: 3
lambda_ckd: 10
lambda_wr: 1
lambda_ltr: ${lambda_wr}
delta: 10            # the word terms' window; null for none
layer_map: gcd
relation: distance   # or cosine_kl, the form of the authors' code
normalize: true      # false: raw distances, as in Eq. 3
pair_criterion: huber
angle_criterion: l2

lr: 4e-5
epochs: 4
select: best

terms:
  task:
    weight: ${sub:1,${alpha}}
  soft:
    weight: ${alpha}
    temperature: ${temperature}
    t_squared: false
  word_pair:
    weight: ${lambda_ckd}
    layers: ${layer_map}
    delta: ${delta}
    relation: ${relation}
    normalize: ${normalize}
    criterion: ${pair_criterion}
  word_angle:
    weight: ${mul:${lambda_ckd},${lambda_wr}}
    layers: ${layer_map}
    delta: ${delta}
    criterion: ${angle_criterion}
  layer_pair:
    weight: ${lambda_ckd}
    layers: ${layer_map}
    relation: ${relation}
    normalize: ${normalize}
    criterion: ${pair_criterion}
  layer_angle:
    weight: ${mul:${lambda_ckd},${lambda_ltr}}
    layers: ${layer_map}
    criterion: ${angle_criterion}

method:
  meaning:
    alpha: the soft targets' share, the task loss having the rest
