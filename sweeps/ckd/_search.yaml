# @package _global_
# Appendix D's grid, 1,200 points at batches of 32, and then the 5 runs of each table.
# Section 5 puts delta between 10 and 15 and the grid leaves it out. Chosen: 10.
# The paper gives no grid for its baselines. Chosen: the same one, as far as they have its knobs.
sweep:
  stages:
    search:
      axes:
        lr: [3e-5, 4e-5, 5e-5]
        epochs: [4, 8]
        # The same two shares: kd's alpha is the task loss's, and CKD's the soft targets'. But kd and pkd
        # multiply their soft targets by T², as their own papers do, and CKD does not.
        alpha: {by: method, ckd: [0.7, 0.9], kd: [0.3, 0.1], pkd: [0.3, 0.1]}
        temperature: {by: method, tinybert: 1, default: [1, 2, 3, 4, 5]}
        lambda_wr: [0.1, 1, 10, 100, 1000]  # lambda_ltr follows it
        lambda_ckd: [1, 10, 100, 1000]
    final:
      axes:
        seed: range(1, 6)
