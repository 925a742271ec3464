"""The figures of an evaluation, on all rows and on resamples of them.

E examples, C classes, R resamples. Answers are probabilities [E, C], scores [E, 1] or lists [E].
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from kdbench.schema import Metric
from kdbench.tasks.kinds.tallies import score_lists, tallies
from kdbench.tasks.metrics import Array, score

BINS = 10  # of confidence, equally wide

Resample = Callable[[str, Array, Array], Array]  # (metric, labels [E], predictions [S, E, ...]) -> [S, R]


@dataclass(frozen=True)
class Measure:
    """A figure of answers against a reference [E], which is the labels or a teacher's predictions."""

    value: Callable[[Array, Array], float]
    resampled: Callable[[Resample, Array, Array], Array]  # [R], on the same resamples for every model
    least: float = 0
    most: float = 1
    is_error: bool = False  # lower is better

    @property
    def is_fraction(self) -> bool:
        return self.most < np.inf


def decode(answers: Array) -> Array:
    """Returns the predicted class ids or scores, [E]."""
    return answers[:, 0] if answers.shape[1] == 1 else np.asarray(answers.argmax(1))


def confidence_bins(answers: Array) -> Array:
    """Returns the bin [E] of each row's highest probability."""
    return np.asarray(np.searchsorted(np.arange(1, BINS) / BINS, answers.max(1)))


def _of_task(metric: Metric, least: float = 0, needs_spread: bool = False) -> Measure:
    def value(reference: Array, answers: Array) -> float:
        predicted = decode(answers)
        if needs_spread and not (np.ptp(reference) and np.ptp(predicted)):
            return np.nan  # `score` would give 0, which might pass a limit
        return score([metric], reference, predicted)[metric]

    def resampled(resample: Resample, reference: Array, answers: Array) -> Array:
        return np.asarray(resample(metric, reference, decode(answers)[None])[0].clip(least, 1))

    return Measure(value, resampled, least)


def of_lists(metric: str) -> Measure:
    """Returns a figure of answers that are lists, [E], against a reference of the same form."""

    def resampled(resample: Resample, reference: Array, answers: Array) -> Array:
        return np.asarray(resample("tallied", reference, tallies(metric, reference, answers)[None])[0])

    return Measure(partial(score_lists, metric), resampled)


def _error(parts: Callable[[Array, Array], Array], most: float = np.inf, power: float = 1) -> Measure:
    """Returns the error that sums the absolute means of the rows' `parts` [K, E], raised to `power`."""

    def value(reference: Array, answers: Array) -> float:
        return float(np.abs(parts(reference, answers).mean(1)).sum() ** power)

    def resampled(resample: Resample, reference: Array, answers: Array) -> Array:
        found = parts(reference, answers)
        scale = np.abs(found).max() or 1  # resamples are summed in float32
        means = resample("mean", reference, found / scale) * scale
        return np.asarray(np.abs(means).sum(0) ** power)

    return Measure(value, resampled, most=most, is_error=True)


def _overconfidence(labels: Array, answers: Array) -> Array:
    """Returns each row's confidence less its being right, in its own bin: [BINS, E]."""
    gaps = answers.max(1) - (decode(answers) == labels)
    return np.asarray(gaps * (confidence_bins(answers) == np.arange(BINS)[:, None]))


def _brier(labels: Array, answers: Array) -> Array:
    """Returns the squared distance [1, E] from the true class. Of two classes, only one counts."""
    distances = np.square(answers).sum(1) - 2 * answers[np.arange(len(labels)), labels] + 1
    return np.asarray(distances[None] / (2 if answers.shape[1] == 2 else 1))


def _gaps(reference: Array, answers: Array, power: int = 1) -> Array:
    return np.asarray(np.abs(answers.T - reference) ** power)


OF_CLASSES = {
    "accuracy": _of_task("accuracy"),
    "f1": _of_task("f1"),
    "macro_f1": _of_task("macro_f1"),
    "matthews": _of_task("matthews", least=-1),
    "ece": _error(_overconfidence, most=1),
    "brier": _error(_brier, most=2),
}
OF_SCORES = {
    "pearson": _of_task("pearson", least=-1, needs_spread=True),
    "spearman": _of_task("spearman", least=-1, needs_spread=True),
    "mae": _error(_gaps),
    "rmse": _error(partial(_gaps, power=2), power=0.5),
}
METRICS = OF_CLASSES | OF_SCORES | {name: of_lists(name) for name in ("entity_f1", "micro_f1")}
AGREEMENTS = {"agreement": METRICS["pearson"], "mean_gap": METRICS["mae"]}  # of scores, which have them all
