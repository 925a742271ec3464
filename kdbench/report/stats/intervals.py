"""Intervals and tests over seeds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy import stats

LEVEL = 0.05


@dataclass(frozen=True)
class Spread:
    """The count, mean and standard deviation of scores over seeds."""

    n: int
    mean: float
    deviation: float | None  # the sample's; None with one seed

    @classmethod
    def from_values(cls, values: Sequence[float]) -> "Spread":
        return cls(
            len(values), float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None
        )

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean over seeds, on these dev rows."""
        if self.deviation is None:
            return None
        half = _critical_t(self.n - 1) * self.deviation / sqrt(self.n)
        return self.mean - half, self.mean + half


@cache
def _critical_t(freedom: int) -> float:
    return float(stats.t.ppf(1 - LEVEL / 2, freedom))


def t_test(result: Spread, baseline: Spread) -> tuple[float, float]:
    """Returns Welch's p-values: that `result` is better, which FSD prints, and that the two differ."""
    samples = (value for side in (result, baseline) for value in (side.mean, side.deviation, side.n))
    with warnings.catch_warnings(action="ignore"):  # of no variance
        better = float(stats.ttest_ind_from_stats(*samples, equal_var=False, alternative="greater").pvalue)
    # Scores that are all the same may still differ by the rounding of their means.
    if np.isnan(better) or abs(result.mean - baseline.mean) < 1e-12:
        better = 0.5
    return better, 2 * min(better, 1 - better)


def holm(p_values: Sequence[float]) -> NDArray[np.float64]:
    """Returns Holm's adjusted p-values, in the order given."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
