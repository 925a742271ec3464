"""Schedules of a term's weight. Each maps the share of its phase that is done to a factor of the weight."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kdbench.errors import UserError, did_you_mean
from kdbench.schema import TARGET, NonNegative, Share
from kdbench.terms.plugins import Function, checked_options, find, is_path

WeightSchedule = Callable[[float], float]


def warmup(progress: float, start: Share = 0, end: Share = 0.1) -> float:
    """Rises in a line from 0 at `start` to 1 at `end`."""
    if end < start:
        raise ValueError(f"it ends at {end:g}, before it starts at {start:g}. Raise end")
    return 1.0 if progress >= end else 0.0 if progress <= start else (progress - start) / (end - start)


def decay(progress: float, start: Share = 0, end: Share = 1, to: NonNegative = 0) -> float:
    """Falls in a line from 1 at `start` to `to` at `end`."""
    return to + (1 - to) * (1 - warmup(progress, start, end))


def cosine(progress: float, start: Share = 0, end: Share = 1, to: NonNegative = 0) -> float:
    """Falls as `decay` does, along half a cosine."""
    return to + (1 - to) * (1 + math.cos(math.pi * warmup(progress, start, end))) / 2


BUILT_IN: dict[str, Function] = {"warmup": warmup, "decay": decay, "cosine": cosine}


def schedule_function(target: str) -> Function:
    if is_path(target):
        return find(target)
    if target not in BUILT_IN:
        hint = (
            did_you_mean(target, BUILT_IN) or f" Choose from {', '.join(BUILT_IN)}, or give module.function."
        )
        raise UserError(f"there is no schedule {target}.{hint}")
    return BUILT_IN[target]


def weight_schedule(plugin: Mapping[str, Any]) -> WeightSchedule:
    """Returns the function that the section names, with its options. It raises UserError for a bad factor."""
    function = schedule_function(plugin[TARGET])
    bound = partial(function, **checked_options(function, plugin, leading=1))

    def factor(progress: float) -> float:
        if not 0 <= (value := float(bound(progress))) < math.inf:
            raise UserError(
                f"the schedule {plugin[TARGET]} gives {value} at the progress {progress:g}. Make it finite "
                "and at least 0."
            )
        return value

    return factor
