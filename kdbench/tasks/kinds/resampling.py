"""Stored predictions as reports read them: resampled, checked for collapse, and set beside a plain guess.

Like reports, it loads no torch.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import sqrt
from typing import Any

import numpy as np
import pyarrow as pa

from kdbench.schema import TaskKindName
from kdbench.tasks.kinds.declarations import KINDS
from kdbench.tasks.kinds.tallies import score_lists, tallies
from kdbench.tasks.metrics import Array, score, score_spans

Column = Any  # of an Arrow table


def bootstrap_inputs(
    task: Mapping[str, Any], metric: str, runs: Sequence[pa.Table]
) -> tuple[str, Array, Array]:
    """Returns the metric to resample, the labels [E], and each run's predictions [S, E].

    `task` is as in result.json. Where a metric is a mean over examples, their scores stand in for the
    predictions, and the metric becomes `mean`. Where labels are lists, it becomes `tallied`, and their
    tallies [S, E, 3, K] stand in.
    """
    if (span := task.get("span")) is not None:
        scores = np.array([_by_question(run, metric, span.get("no_answer")) for run in runs])
        return "mean", scores[0], scores
    if _holds_lists(runs[0]["prediction"]):
        found = [tallies(metric, run["label"].to_pylist(), run["prediction"].to_pylist()) for run in runs]
        return "tallied", np.zeros(len(runs[0])), np.array(found)
    return metric, runs[0]["label"].to_numpy(), np.array([run["prediction"].to_numpy() for run in runs])


def gives_one_answer(predictions: Column) -> bool:
    """Whether all rows have the same prediction, or all words the same tag."""
    if not _holds_lists(predictions):
        return len(predictions.unique()) == 1
    rows = predictions.to_pylist()
    return len(set(chain.from_iterable(rows) if isinstance(rows[0][0], str) else map(tuple, rows))) == 1


def largest_class(labels: Column, classes: Sequence[str]) -> int:
    """Returns the id of the class that most of the stored labels have."""
    if not _holds_lists(labels):
        return int(np.bincount(labels.to_numpy()).argmax())
    rows = labels.to_pylist()
    if isinstance(rows[0][0], str):
        return classes.index(Counter(chain.from_iterable(rows)).most_common(1)[0][0])
    return int(np.sum(rows, 0).argmax())


def score_guess(
    guess: int, labels: Column, classes: Sequence[str], metrics: Iterable[Any]
) -> dict[str, float]:
    """Returns the metrics of always answering with the class `guess`."""
    if not _holds_lists(labels):
        return score(metrics, labels.to_numpy(), np.full(len(labels), guess))
    rows = labels.to_pylist()
    said: list[list[Any]] = [[int(at == guess) for at in range(len(classes))]] * len(rows)
    if isinstance(rows[0][0], str):
        said = [[classes[guess]] * len(row) for row in rows]
    return {metric: score_lists(metric, rows, said) for metric in metrics}


def is_like_guessing(kind: TaskKindName, accuracy: float, share: float, rows: int) -> bool:
    """Whether an accuracy is at most two standard errors above the largest class's share of the rows.

    That error is known only for rows with one class each.
    """
    return KINDS[kind].has_one_label and accuracy <= share + 2 * sqrt(share * (1 - share) / rows)


def _holds_lists(column: Column) -> bool:
    return bool(pa.types.is_list(column.type))


def _by_question(run: pa.Table, metric: str, no_answer: bool) -> list[float]:
    return [score_spans([row["label"]], [row["prediction"]], no_answer)[metric] for row in run.to_pylist()]
