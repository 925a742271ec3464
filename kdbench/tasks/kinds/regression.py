"""Regression: each example has a score."""

from collections.abc import Sequence
from math import floor, log10
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kdbench.features import HeadSpec
from kdbench.losses.soft import soft_target
from kdbench.tasks.kinds.base import DECIMALS, Predictions, StoredPredictions, Usage
from kdbench.tasks.kinds.sequence import AUTO_CLASS, SequenceTask
from kdbench.tasks.kinds.teachers.base import CheckedTeacher, Reading, ReadyHead, TeacherCheck
from kdbench.tasks.kinds.teachers.one_label import ScoreCheck
from kdbench.tasks.metrics import Array, score
from kdbench.tasks.split import Split

SCORE_HEAD = HeadSpec(AUTO_CLASS, "regression", ("score",))
_LEAST_SPREAD = 0.02  # of predicted scores, as a share of the labels'


class Regression(SequenceTask):
    """A task whose labels are scores. The head's one logit is the prediction."""

    has_numeric_labels = True
    label_dtype = torch.float32

    @property
    def head(self) -> HeadSpec:
        return SCORE_HEAD

    def teacher_reading(self, head: ReadyHead, train: Split | None) -> Reading:
        outputs, sigmoid = head.choice_order(None), (0.0, 1.0)
        if not head.has_sigmoid:
            return Reading(outputs)
        if train is not None and ((scores := train.labels).min() < 0 or scores.max() > 1):
            sigmoid = (float(scores.min()), float(scores.max()))
        note = (
            f"The output of {head.checkpoint} goes through a sigmoid, as its config says, to give scores "
            f"from {sigmoid[0]:g} to {sigmoid[1]:g}."
        )
        return Reading(outputs, sigmoid, (note,))

    def _check_on_labels(self, teacher: CheckedTeacher) -> TeacherCheck:
        return ScoreCheck(teacher)

    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        return functional.mse_loss(logits[:, 0], labels.to(logits.dtype))

    def soft_loss(self, student: Tensor, teacher: Tensor, temperature: float, t_squared: bool) -> Tensor:
        """Returns the mean squared error, which is what `soft_target` takes of a single logit."""
        return soft_target(student, teacher)

    def decode(self, logits: Array) -> Array:
        return logits[:, 0]

    @property
    def prediction_columns(self) -> dict[str, type]:
        return {"prediction": float}

    def prediction_rows(self, predictions: Predictions, spread: float) -> list[list[Any]]:
        decimals = DECIMALS + max(0, -floor(log10(spread)))  # so that tiny scores do not all become 0
        return [[round(float(value), decimals)] for value in predictions["prediction"]]

    @property
    def usage(self) -> Usage:
        return self._usage("a score", "print(output.logits[0, 0].item())", "print(outputs[0][0, 0].item())")

    def describe_label(self, label: Any) -> str:
        return f"{label:.3g}" if 0 < abs(label) < 0.1 else f"{label:.2f}"

    def constant_prediction(self, predictions: Sequence[Any], labels: Sequence[Any]) -> str | None:
        is_constant = np.std(predictions) <= _LEAST_SPREAD * np.std(labels)
        return f"nearly one score, {np.mean(predictions):.6g}" if is_constant else None

    def restoration(self, student: Sequence[Any], teacher: Sequence[Any]) -> dict[str, float]:
        return score(["pearson"], np.array(teacher), np.array(student))

    def distances(self, student: StoredPredictions, teacher: StoredPredictions) -> Array:
        """Returns the gap between the two scores."""
        return np.asarray(np.abs(student.logits - teacher.logits)[:, 0])
