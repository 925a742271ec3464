"""Warnings and options that only a run in training can settle."""

import torch

from kdbench import Callback


class Unfreezing(Callback):
    def before_step(self, training):
        training.model.requires_grad_(True)


def late_start(optimizer, num_warmup_steps: int = 2):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: float(step >= num_warmup_steps))


def test_unfreezing_a_frozen_part_and_saving_nothing_warn_once(bench):
    keys = ("method=finetune", "train.freeze=[1]", f"+train.callbacks.c._target_={__name__}.Unfreezing")
    run = bench.train(*keys, "+terms.mse={weight:1,save_parameters:true}")
    for words in ("a callback unfreezes", "terms.mse.save_parameters has no effect"):
        assert sum(words in warning for warning in run.result["warnings"]) == 1


def test_a_schedulers_warm_up_is_kept_also_at_its_default(bench):
    section = f"train.schedule={{_target_:{__name__}.late_start,num_warmup_steps:2}}"
    assert bench.train("method=finetune", section, "lr=1e-3", "log.every=1").values("lr") == [0, 0, 1e-3]
