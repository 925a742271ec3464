# @package _global_
# MetaDistil (Zhou et al., 2022): alpha·task + (1 - alpha)·logit_mse + beta·pkd, from a teacher that
# first learns from how the step would change the student's loss on held-out rows.
alpha: 0.5
beta: 100
meta_lr: 1e-5  # the teacher's
quiz_share: 0.1

terms:
  task:
    weight: ${alpha}
  logit_mse:
    weight: ${sub:1,${alpha}}
  pkd:
    weight: ${beta}

method:
  step:
    name: metadistil
    teacher_lr: ${meta_lr}
    quiz_share: ${quiz_share}
  meaning:
    alpha: the task loss's share, the soft targets having the rest
    beta: the weight of PKD's term
