# @package _global_
# Table 6: SRRL with its own feature loss, and with One-to-One's in its place.
# The paper gives no weights. Our choice is method=srrl's: 0.005 for One-to-One, and 1 for all others.
defaults: [/sweep/one_to_one/_glue, _self_]

sweep:
  axes:
    task: [glue/qnli, glue/rte]
    method: srrl
    seed: range(1, 6)
  cases:
    srrl: {feature_loss: mse}
    srrl_one_to_one: {feature_loss: one_to_one}
