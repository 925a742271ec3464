"""Stored predictions in the form that a report's bootstrap resamples. Like reports, it loads no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kdbench.tasks.metrics import Array, score_spans


def bootstrap_inputs(
    task: Mapping[str, Any], metric: str, runs: Sequence[pa.Table]
) -> tuple[str, Array, Array]:
    """Returns the metric to resample, the labels [E], and each run's predictions [S, E].

    `task` is as in result.json. Where a metric is a mean over examples, their scores stand in for the
    predictions, and the metric becomes `mean`.
    """
    if (span := task.get("span")) is None:
        return metric, runs[0]["label"].to_numpy(), np.array([run["prediction"].to_numpy() for run in runs])
    scores = np.array([_by_question(run, metric, span.get("no_answer")) for run in runs])
    return "mean", scores[0], scores


def _by_question(run: pa.Table, metric: str, no_answer: bool) -> list[float]:
    return [score_spans([row["label"]], [row["prediction"]], no_answer)[metric] for row in run.to_pylist()]
