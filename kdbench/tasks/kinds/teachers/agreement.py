"""Checks whether a ready teacher's predictions agree with the labels, or clearly go against them."""

import math

import numpy as np

from kdbench.errors import FINE_TUNE_IT, UserError
from kdbench.escaping import override
from kdbench.tasks.metrics import Array

# A refusal needs this much accuracy or correlation beyond what luck gives once in a thousand times.
_MARGIN = 0.1
_DEVIATIONS = 3.3
_SHUFFLES = 300


def check_agreement(
    checkpoint: str, logits: Array, labels: Array, classes: tuple[str, ...] | None, outputs: tuple[int, ...]
) -> None:
    """Refuses a teacher that is clearly read the wrong way. logits: [rows, C], in the task's order."""
    if classes is None:
        if (correlation := _rank_correlation(logits[:, 0], labels)) < -_MARGIN - _luck(len(labels)):
            raise UserError(
                f"teacher.checkpoint: {checkpoint} is clearly below chance. It ranks {len(labels)} rows of "
                f"the task the other way round (Spearman {correlation:.2f}). Reverse the task's scores. "
                f"Or: {FINE_TUNE_IT}"
            )
        return
    predicted, labels = logits.argmax(1), labels.astype(np.int64)
    if (meant := _better_order(predicted, labels, len(classes))) is not None:
        names = [classes[meant[read]] for read in np.argsort(outputs)]
        raise UserError(
            f"teacher.checkpoint: {checkpoint} gets {np.mean(predicted == labels):.0%} of {len(labels)} rows "
            f"of the task right, but {np.mean(meant[predicted] == labels):.0%} with its classes in another "
            f"order. Set {override('teacher.labels', names)} if the task's labels are right."
        )


def beats_chance(logits: Array, labels: Array) -> bool:
    """Whether the teacher is clearly better than guessing."""
    if logits.shape[1] == 1:
        return _rank_correlation(logits[:, 0], labels) > _luck(len(labels))
    excess = _excess(logits.argmax(1), labels.astype(np.int64), logits.shape[1])
    return bool(2 * excess.trace() > _luck(len(labels)))


def is_clearly_right(logits: Array, labels: Array) -> bool:
    """Whether it beats chance, and no other order of its classes fits better."""
    classes = logits.shape[1]
    return beats_chance(logits, labels) and (
        classes == 1 or _best_order(_excess(logits.argmax(1), labels.astype(np.int64), classes))[1] <= 0
    )


def _better_order(predicted: Array, labels: Array, classes: int) -> Array | None:
    """Returns the class that each predicted class stands for, if that order fits clearly better.

    Some order always gains a little, so the gain is held against those on shuffled labels.
    """
    order, gain = _best_order(_excess(predicted, labels, classes))
    if gain <= _MARGIN:
        return None
    shuffle = np.random.RandomState(0).permutation
    lucky = [_best_order(_excess(predicted, shuffle(labels), classes))[1] for _ in range(_SHUFFLES)]
    # With two classes the gains are the positive half of a normal curve, and this is 3.3 of its deviations.
    return order if gain > _MARGIN + np.mean(lucky) + 5 * np.std(lucky) else None


def _excess(predicted: Array, labels: Array, classes: int) -> Array:
    """Returns the confusion matrix [predicted, true] as shares of rows beyond chance.

    So always naming one class gains nothing.
    """
    shares = np.bincount(predicted * classes + labels, minlength=classes**2).reshape(classes, -1) / len(
        labels
    )
    return np.asarray(shares - np.outer(shares.sum(1), shares.sum(0)))


def _best_order(excess: Array) -> tuple[Array, float]:
    """Returns the best order of the classes, and how much accuracy it gains.

    A tie leaves a class where it is.
    """
    from scipy.optimize import linear_sum_assignment  # takes a second to import

    read, meant = linear_sum_assignment(excess + 1e-9 * np.eye(len(excess)), maximize=True)
    return meant, float(excess[read, meant].sum() - excess.trace())


def _rank_correlation(scores: Array, labels: Array) -> float:
    from scipy.stats import spearmanr

    return float(spearmanr(scores, labels).statistic) if np.ptp(scores) and np.ptp(labels) else 0.0


def _luck(rows: int) -> float:
    """Returns the correlation that guessing seldom reaches."""
    return _DEVIATIONS / math.sqrt(max(1, rows - 1))
