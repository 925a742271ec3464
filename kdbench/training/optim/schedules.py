"""The share of the peak learning rate at each step: by kdbench's own formulas, or by any scheduler."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from transformers.optimization import TYPE_TO_SCHEDULER_FUNCTION

from kdbench.errors import UserError, did_you_mean
from kdbench.schema import TARGET
from kdbench.terms.plugins import Function, checked_options, find, is_path, parameters_of, section_of, takes
from kdbench.training.optim.optimizer import schedule, warmup_steps
from kdbench.training.settings import FOLLOWS_SCORES, OWN_SCHEDULES, TrainingConfig

_NAMED: dict[str, Any] = {name.value: function for name, function in TYPE_TO_SCHEDULER_FUNCTION.items()}
_WARMUP = "num_warmup_steps"
_TOTALS = ("num_training_steps", "total_steps", "T_max", "total_iters")  # transformers' name, and PyTorch's
_MOMENTUM = 0.5


class RateSchedule:
    """The schedule of one phase.

    A scheduler drives a stand-in optimiser, whose rates are noted. So they follow from the step's number and
    the scores so far, and a resumed run needs no state of the scheduler's.
    """

    _scheduler: Any = None  # stays so for the schedules that kdbench works out itself

    def __init__(self, training: TrainingConfig, steps: int) -> None:
        self._training, self._steps = training, steps
        self._factors: list[float] = []
        self.follows_scores = False
        if training.train.schedule not in OWN_SCHEDULES:
            section = section_of(training.train.schedule)
            plugin = {key: value for key, value in section.items() if key != FOLLOWS_SCORES}
            self._function = _function(plugin[TARGET])
            self._supplied = self._offered(plugin)
            self.options = checked_options(self._function, plugin, 1, self._supplied)
            # An option at its default must not give way to the number of steps.
            self.options |= {key: plugin[key] for key in (*_TOTALS, _WARMUP) if key in plugin}
            self._start()
            if "metrics" in parameters_of(self._scheduler.step):
                if plugin.get("mode", "max") != "max":
                    raise UserError("it follows the primary metric, where higher is better. Leave out mode.")
                self.follows_scores = True
                self.options.pop("mode", None)
                if takes(self._function, "mode"):
                    self._start(mode="max")

    def factor(self, step: int) -> float:
        """Returns the share of the peak rate at a step of the phase, from 0."""
        if self._scheduler is None:
            return schedule(self._training.train, step, self._steps)
        if self.follows_scores:
            return self._current()
        while len(self._factors) <= step:
            if self._factors:
                self._scheduler.step()
            self._factors.append(self._current())
        return self._factors[step]

    def observe(self, score: float) -> None:
        """Takes in a scoring's primary metric."""
        if self.follows_scores:
            self._scheduler.step(score)

    def _offered(self, plugin: Mapping[str, Any]) -> dict[str, int]:
        """Returns the numbers of steps that the scheduler takes and that the config leaves to kdbench."""
        parameters, warmup = parameters_of(self._function), self._training.train.warmup
        offered = dict.fromkeys(_TOTALS, self._steps) | {_WARMUP: warmup_steps(warmup, self._steps)}
        offered = {key: value for key, value in offered.items() if key in parameters and key not in plugin}
        if warmup and _WARMUP not in offered:
            raise UserError(f"{plugin[TARGET]} would not read train.warmup. Set that to 0.")
        return offered

    def _start(self, **further: str) -> None:
        weight = torch.zeros(1, requires_grad=True)
        self._optimizer = torch.optim.SGD([weight], self._training.lr, _MOMENTUM)
        with warnings.catch_warnings(action="ignore"):
            self._scheduler = self._function(self._optimizer, **self._supplied, **self.options, **further)
        self._optimizer.step()  # schedulers warn if they step first
        if not callable(getattr(self._scheduler, "step", None)):
            raise UserError("it should take an optimiser and return a scheduler, such as a LambdaLR.")

    def _current(self) -> float:
        (group,) = self._optimizer.param_groups
        if group["momentum"] != _MOMENTUM:
            raise UserError(
                "it sets the momentum too, but only the rate can follow. Set cycle_momentum=false."
            )
        if not 0 <= (rate := float(group["lr"])) < math.inf:
            raise UserError(f"train.schedule gives the rate {rate}. Make it finite and at least 0.")
        return rate / self._training.lr


def _function(target: str) -> Function:
    if is_path(target):
        return find(target)
    if target not in _NAMED:
        hint = did_you_mean(target, _NAMED) or f" Choose from {', '.join(_NAMED)}, or give a _target_."
        raise UserError(f"there is no schedule {target}.{hint}")
    function: Function = _NAMED[target]
    return function
