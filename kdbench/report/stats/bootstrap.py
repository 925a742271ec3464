"""A paired bootstrap over seeds and dev examples.

R resamples, S seeds, E examples. A resample is a column of counts, so a metric is a few matrix products.
scipy.stats.bootstrap cannot cross two samples in this way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from kdbench.report.stats.intervals import LEVEL
from kdbench.runs.resamples import RESAMPLES as RESAMPLES
from kdbench.runs.resamples import draws
from kdbench.tasks.kinds.tallies import mean_f1
from kdbench.tasks.metrics import COMPUTED_AS, Array


@dataclass(frozen=True)
class Resamples:
    """The same resamples of one dev set, for every run that was scored on it."""

    metric: str
    labels: Array  # [E]

    @cached_property
    def counts(self) -> Array:
        """How often each example is drawn in each resample: [E, R]."""
        size = len(self.labels)
        return np.array(
            [np.bincount(rows, minlength=size) for rows in draws(size)], dtype=np.float32
        ).T.copy()

    def scores(self, predictions: Array) -> Array:
        """Returns each seed's score on each resample: [S, E] -> [S, R].

        For the metric `mean`, `predictions` are each example's score. For `tallied` they are each
        example's tallies, [S, E, 3, K].
        """
        metric = COMPUTED_AS.get(self.metric, self.metric)
        with np.errstate(all="ignore"):
            if metric in ("mean", "accuracy"):
                right = predictions if metric == "mean" else predictions == self.labels
                scores = right.astype(np.float32) @ self.counts / np.float64(len(self.labels))
            elif metric == "tallied":
                totals = (
                    np.tensordot(of_seed.astype(np.float32), self.counts, (0, 0)) for of_seed in predictions
                )
                scores = np.array(list(map(mean_f1, totals)))
            elif metric == "pearson":
                scores = self._pearson(predictions)
            elif metric == "spearman":
                scores = np.array([self._spearman(of_seed) for of_seed in predictions])
            elif metric in ("f1", "macro_f1", "matthews"):
                scores = self._of_classes(predictions)
            else:
                raise ValueError(f"the metric {metric} has no batched form")
        return np.asarray(np.nan_to_num(scores, posinf=0, neginf=0))

    def _of_classes(self, predictions: Array) -> Array:
        classes = np.arange(max(2, self.labels.max() + 1, predictions.max() + 1))[:, None, None]
        is_said, is_true = predictions == classes, self.labels == classes  # [C, S, E], [C, 1, E]
        marks = np.concatenate([is_said & is_true, is_said, is_true], 1).astype(np.float32)
        tallies = (marks.reshape(-1, len(self.labels)) @ self.counts).reshape(*marks.shape[:2], -1)
        hits, said, true = np.split(tallies.astype(np.float64), [len(predictions), -1], 1)  # each [C, S, R]
        if self.metric == "matthews":
            total = float(len(self.labels))
            spread = (total**2 - np.square(said).sum(0)) * (total**2 - np.square(true).sum(0))
            return np.asarray((total * hits.sum(0) - (said * true).sum(0)) / np.sqrt(spread))
        f1 = np.nan_to_num(2 * hits / (said + true))
        return np.asarray(f1[1] if self.metric == "f1" else f1.sum(0) / (said + true > 0).sum(0))

    def _pearson(self, predictions: Array) -> Array:
        predicted, true = (
            stats.zscore(values.astype(np.float64), -1) for values in (predictions, self.labels)
        )

        def mean(values: Array) -> Array:
            return np.asarray(values.astype(np.float32) @ self.counts / np.float64(len(self.labels)))

        x, y = mean(predicted), mean(true)
        return np.asarray(
            (mean(predicted * true) - x * y) / np.sqrt((mean(predicted**2) - x**2) * (mean(true**2) - y**2))
        )

    def _spearman(self, predictions: Array) -> Array:
        ranks = self._ranks(predictions)
        weighted = ranks * self.counts
        label_ranks, label_spread = self._label_ranks
        products = np.einsum("er,er->r", weighted, label_ranks)
        return np.asarray(products / np.sqrt(np.einsum("er,er->r", weighted, ranks) * label_spread))

    @cached_property
    def _label_ranks(self) -> tuple[Array, Array]:
        ranks = self._ranks(self.labels)
        return ranks, (self.counts * ranks**2).sum(0, dtype=np.float64)

    def _ranks(self, values: Array) -> Array:
        """Returns twice each example's centred rank in each resample: [E] -> [E, R].

        Tied examples share a rank.
        """
        order = np.argsort(values)
        below = np.zeros((len(values) + 1, RESAMPLES), np.float32)  # the draws before each sorted position
        np.cumsum(self.counts[order], 0, out=below[1:])
        below -= len(values) / 2
        return np.asarray(
            below[values[order].searchsorted(values)] + below[values[order].searchsorted(values, "right")]
        )


def difference_interval(
    scores: Array, seeds: Sequence[int], baseline: Array, baseline_seeds: Sequence[int]
) -> tuple[float, float]:
    """Returns the 95% interval of `scores` minus `baseline`, each [S, R].

    Equal lists of seeds are drawn in pairs.
    """
    generator = np.random.default_rng(1)
    drawn = generator.integers(len(scores), size=scores.shape)
    is_paired = list(seeds) == list(baseline_seeds)
    baseline_drawn = drawn if is_paired else generator.integers(len(baseline), size=baseline.shape)
    differences = np.take_along_axis(scores, drawn, 0).mean(0) - np.take_along_axis(
        baseline, baseline_drawn, 0
    ).mean(0)
    low, high = np.quantile(differences, [LEVEL / 2, 1 - LEVEL / 2])
    return float(low), float(high)
