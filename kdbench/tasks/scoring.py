"""The task loss, predictions from logits, and the official metrics."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from sklearn import metrics
from torch import Tensor
from torch.nn import functional

from kdbench.tasks.config import Metric, TaskConfig

Array = NDArray[Any]

_METRICS: dict[Metric, Callable[[Array, Array], float]] = {
    "accuracy": metrics.accuracy_score,
    "f1": lambda labels, predicted: metrics.f1_score(labels, predicted, zero_division=0),
    "macro_f1": lambda labels, predicted: metrics.f1_score(
        labels, predicted, average="macro", zero_division=0
    ),
    "matthews": metrics.matthews_corrcoef,
    "pearson": lambda labels, predicted: (
        stats.pearsonr(labels, predicted).statistic if len(labels) > 1 else 0
    ),
    "spearman": lambda labels, predicted: stats.spearmanr(labels, predicted).statistic,
}


def task_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, or the mean squared error where there is one output. logits: [B, C]. labels: [B]."""
    if logits.shape[-1] == 1:
        return functional.mse_loss(logits[:, 0], labels.to(logits.dtype))
    return functional.cross_entropy(logits, labels)


def typed_labels(task: TaskConfig, labels: Array) -> Tensor:
    return torch.from_numpy(labels).to(torch.float32 if task.kind == "regression" else torch.int64)


def decode(logits: Array) -> Array:
    """[rows, C] -> class ids, or scores."""
    return logits[:, 0] if logits.shape[1] == 1 else np.argmax(logits, axis=1)


def score(task: TaskConfig, labels: Array, logits: Array) -> dict[str, float]:
    """Each of the task's metrics, as a fraction. A correlation with constant predictions counts as 0."""
    truth, predicted = labels.astype(np.float64), decode(logits).astype(np.float64)
    with warnings.catch_warnings(action="ignore"):
        return {name: float(np.nan_to_num(_METRICS[name](truth, predicted))) for name in task.metrics}
