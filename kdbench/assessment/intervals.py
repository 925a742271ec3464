"""The bootstrap intervals of an evaluation's figures. R resamples."""

from dataclasses import dataclass

import numpy as np

from kdbench.assessment.results import Estimate
from kdbench.report.stats.bootstrap import RESAMPLES, Resamples
from kdbench.report.stats.intervals import LEVEL
from kdbench.tasks.kinds.answers.measures import Measure
from kdbench.tasks.metrics import Array

MOST_RESAMPLED = 20_000  # rows: the resamples take several kB for each


@dataclass(frozen=True)
class Distribution:
    """A figure's value on all rows, and on each resample [R]."""

    value: float
    resampled: Array

    def __sub__(self, other: "Distribution") -> "Distribution":
        return Distribution(self.value - other.value, self.resampled - other.resampled)

    @property
    def estimate(self) -> Estimate:
        if np.isnan(self.value):
            return Estimate()
        low, high = np.quantile(self.resampled, [LEVEL / 2, 1 - LEVEL / 2])
        return Estimate(value=self.value, low=float(low), high=float(high))


def bootstrap(measure: Measure, reference: Array, answers: Array) -> Distribution:
    """Returns a figure's distribution. Those of equally many rows are paired."""
    value, rows = measure.value(reference, answers), len(reference)
    if np.isnan(value):
        return Distribution(value, np.full(RESAMPLES, np.nan))
    if rows <= MOST_RESAMPLED:
        return Distribution(value, measure.resampled(_resample, reference, answers))
    # The spread of a fixed sample, which shrinks with the root of the number of rows.
    sample = np.random.default_rng(0).choice(rows, MOST_RESAMPLED, replace=False)
    resampled = measure.resampled(_resample, reference[sample], answers[sample])
    resampled = value + (resampled - resampled.mean()) * np.sqrt(MOST_RESAMPLED / rows)
    return Distribution(value, resampled.clip(measure.least, measure.most))


def _resample(metric: str, labels: Array, predictions: Array) -> Array:
    return Resamples(metric, labels).scores(predictions)
