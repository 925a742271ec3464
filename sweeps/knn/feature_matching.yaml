# @package _global_
# The students of Figure 2: KNN against matching each example to the teacher's states for that example.
# Our choices: the four tasks, which the text does not name, and KNN's soft targets for both.
defaults: [/sweep/knn/grid, _self_]

sweep:
  axes:
    task: [glue/sst2, glue/mrpc, glue/qnli, glue/rte]
  cases:
    plain: {method: mse, +terms.soft.weight: 0.5, +terms.soft.temperature: 5}
    knn: {method: knn}
  stages:
    search:
      axes:
        # 32 times alpha_1, since mse is a mean over the batch where KNN's term is a sum.
        beta: {by: case, plain: [0.032, 0.32, 3.2]}
