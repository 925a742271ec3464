"""The scale of a regression task's scores, where a head cannot learn them as they are.

Such a run trains in standard units: its labels, and the logits of both models. All that it stores is in the
user's units.
"""

from math import floor, fsum, log10, sqrt

import numpy as np

from kdbench.schema import Schema
from kdbench.tasks.metrics import Array

# Scores within these bounds, such as STS-B's or ratings up to 10, are trained on as they are.
# The bounds decide run ids, so they never change.
_LEAST_SPREAD, _MOST_SPREAD, _LARGEST_MEAN = 0.05, 6, 10
MOST_SPREADS_FROM_ZERO = 30  # further out, dropout's noise on the mean drowns the differences

_DIGITS = 3  # of the spread. Few, so that no machine's rounding can reach an id
_FEWEST_LEVELS = 20  # of float32 within one standard deviation


class ScoreScale(Schema):
    """The scale of a task's scores: score = offset + spread * standard score."""

    offset: float
    spread: float

    def standard(self, scores: Array) -> Array:
        """Returns the scores in standard units."""
        return ((scores.astype(np.float64) - self.offset) / self.spread).astype(np.float32)

    def __str__(self) -> str:
        return f"mean {self.offset:.12g}, standard deviation {self.spread:.12g}"


def in_users_units(logits: Array, scale: ScoreScale | None) -> Array:
    """Returns the logits of a model within a run as scores in the user's units."""
    return (scale.offset + scale.spread * logits.astype(np.float64)).astype(np.float32) if scale else logits


def scale_of(scores: Array) -> ScoreScale | None:
    """Returns the scale by which to standardise the scores, or None if they are of an ordinary size."""
    mean, spread = _moments(scores)
    if spread == 0:
        return ScoreScale(offset=mean, spread=1) if abs(mean) > _LARGEST_MEAN else None
    if _LEAST_SPREAD <= spread <= _MOST_SPREAD and abs(mean) <= min(
        _LARGEST_MEAN, MOST_SPREADS_FROM_ZERO * spread
    ):
        return None
    decimals = _DIGITS - 1 - floor(log10(spread))
    return ScoreScale(offset=round(mean, decimals) + 0.0, spread=round(spread, decimals))  # never -0.0


def rounding_warning(scores: Array) -> str | None:
    """Returns a warning if float32 loses the scores' differences beside their offset; else None."""
    mean, spread = _moments(scores)
    step = float(np.spacing(np.float32(abs(mean))))
    if abs(mean) <= _LARGEST_MEAN or spread >= _FEWEST_LEVELS * step:
        return None
    return (
        f"task.train: the scores lie near {mean:.12g}, where labels and predictions, which are float32, "
        f"come in steps of {step:.3g}. Their standard deviation is only {spread:.3g}, so much of it is "
        f"rounding. Subtract {mean:.12g} from the scores in your files."
    )


def _moments(scores: Array) -> tuple[float, float]:
    values = scores[np.isfinite(scores)].astype(np.float64)
    mean = fsum(values) / len(values)
    return mean, sqrt(fsum((values - mean) ** 2) / len(values))
