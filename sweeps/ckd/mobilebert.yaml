# @package _global_
# CKD, Table 3 and section 5.2: pre-trained MobileBERT, fine-tuned alone and with CKD.
# The section names no teacher, and does not say how its grid meets Appendix D's. Chosen: BERT-base, steps of 1 in
# its two ranges, and one grid after the other, since their product would be 54,000 points.
defaults: [/sweep/ckd/_setup, _self_]

sweep:
  axes:
    student: mobilebert
  cases:
    finetune: {method: finetune}
    ckd: {method: ckd}
  stages:
    schedule:
      axes:
        batch_size: [16, 32, 48]
        lr: [1e-5, 2e-5, 3e-5, 4e-5, 5e-5, 6e-5, 7e-5, 8e-5, 9e-5, 1e-4]
        epochs: range(2, 11)
    weights:
      axes:
        alpha: [0.7, 0.9]
        temperature: [1, 2, 3, 4, 5]
        lambda_wr: [0.1, 1, 10, 100, 1000]
        lambda_ckd: [1, 10, 100, 1000]
    final:
      axes:
        seed: range(1, 6)
