"""The task loss, predictions from logits, and the official metrics."""

import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from kdbench.schema import Metric
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.spans import decode_spans, score_spans
from kdbench.tasks.split import Split
from kdbench.tasks.tokenization import TokenizedSplit

Array = NDArray[Any]
Predictions = dict[str, Any]  # columns with one value an example: `prediction`, `logits`, and more for spans


def task_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, or the mean squared error where there is one output.

    logits: [B, C] and labels: [B]; or for a span's start and end, [B, 2, N] and [B, 2].
    """
    if logits.shape[-1] == 1:
        return functional.mse_loss(logits[:, 0], labels.to(logits.dtype))
    return functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def typed_labels(task: TaskConfig, labels: Array) -> Tensor:
    return torch.from_numpy(labels).to(torch.float32 if task.kind == "regression" else torch.int64)


def training_labels(
    task: TaskConfig, split: Split, inputs: TokenizedSplit, teacher_logits: Array | None
) -> Tensor:
    """One for each row of `inputs`. `teacher_logits` are of the rows without a label, which come last."""
    if task.span:
        labels = inputs.table["answer"].combine_chunks().flatten().to_numpy().reshape(-1, 2).copy()
    else:
        labels = split.labels.copy()
    if teacher_logits is not None:
        first = first_unlabeled(task, split, inputs)
        if task.span:
            ends = inputs.lengths[first:].cumsum()
            labels[first:] = [window.argmax(0) for window in np.split(teacher_logits, ends[:-1])]
        else:
            labels[first:] = decode(teacher_logits)
    return typed_labels(task, labels)


def first_unlabeled(task: TaskConfig, split: Split, inputs: TokenizedSplit) -> int:
    """The first row of `inputs` that has no label."""
    labelled = int(np.isfinite(split.labels).sum())
    return int(np.searchsorted(inputs.table["example"].to_numpy(), labelled)) if task.span else labelled


def answers_of(
    task: TaskConfig, texts: Iterable[list[str]], inputs: TokenizedSplit, logits: Array
) -> Predictions:
    if task.span:
        return decode_spans(task.span, (context for _, context in texts), inputs.table, logits)
    return {"prediction": decode(logits), "logits": logits}


def score_answers(task: TaskConfig, split: Split, answers: Predictions) -> dict[str, float]:
    if task.span is None:
        return score(task, split.labels, answers["logits"])
    gold = ([answer["text"] for answer in given] for given in split.values("answers"))
    scores = score_spans(gold, answers["prediction"], task.span.no_answer)
    return {name: scores[name] for name in task.metrics}


def decode(logits: Array) -> Array:
    """[rows, C] -> class ids, or scores."""
    return logits[:, 0] if logits.shape[1] == 1 else np.argmax(logits, axis=1)


def score(task: TaskConfig, labels: Array, logits: Array) -> dict[str, float]:
    """Each of the task's metrics, as a fraction. A correlation with constant predictions counts as 0."""
    truth, predicted = labels.astype(np.float64), decode(logits).astype(np.float64)
    with warnings.catch_warnings(action="ignore"):
        return {name: float(np.nan_to_num(_metric(name)(truth, predicted))) for name in task.metrics}


def _metric(name: Metric) -> Callable[[Array, Array], float]:
    """Accuracy needs no library, which spares most jobs a second of imports."""
    return (
        (lambda labels, predicted: np.mean(labels == predicted)) if name == "accuracy" else _metrics()[name]
    )


@cache
def _metrics() -> dict[Metric, Callable[[Array, Array], float]]:
    """Imported late: they take a second, which planning need not spend."""
    from scipy import stats
    from sklearn import metrics

    return {
        "f1": partial(metrics.f1_score, zero_division=0),
        "macro_f1": partial(metrics.f1_score, average="macro", zero_division=0),
        "matthews": metrics.matthews_corrcoef,
        "pearson": lambda labels, predicted: (
            stats.pearsonr(labels, predicted).statistic if len(labels) > 1 else 0
        ),
        "spearman": lambda labels, predicted: stats.spearmanr(labels, predicted).statistic,
    }
