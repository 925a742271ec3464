"""Classification: each example belongs to one of the task's classes."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from kdbench.escaping import override
from kdbench.features import HeadSpec
from kdbench.losses.soft import soft_target
from kdbench.tasks.kinds.base import DECIMALS, Predictions, StoredPredictions, Usage
from kdbench.tasks.kinds.sequence import AUTO_CLASS, SequenceTask
from kdbench.tasks.kinds.teachers.base import CheckedTeacher, Reading, ReadyHead, TeacherCheck
from kdbench.tasks.kinds.teachers.one_label import ClassCheck
from kdbench.tasks.metrics import Array
from kdbench.tasks.split import Split

_SKEWED = 10  # times as many rows in the largest class as in the smallest


def classification_head(classes: tuple[str, ...]) -> HeadSpec:
    """Returns the head with one logit for each of the classes."""
    return HeadSpec(AUTO_CLASS, "single_label_classification", classes, classes=classes)


class Classification(SequenceTask):
    """A task whose labels and predictions are class ids, which count `task.labels` from 0."""

    label_dtype = torch.int64

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.labels or ()

    @property
    def head(self) -> HeadSpec:
        return classification_head(self.classes)

    def teacher_reading(self, head: ReadyHead, train: Split | None) -> Reading:
        outputs = head.choice_order(self.classes)
        if head.outputs != 1:
            return Reading(outputs)
        low, high = (self.classes[outputs.index(side)] for side in (0, 1))
        note = (
            f"The one output of {head.checkpoint} is read as the log-odds of the class {high}. "
            f"Set {override('teacher.labels', [high, low])} for the other way round."
        )
        return Reading(outputs, notes=(note,))

    def _check_on_labels(self, teacher: CheckedTeacher) -> TeacherCheck:
        return ClassCheck(teacher, self.classes)

    def row_classes(self, split: Split) -> Array:
        return split.labels

    def skew_note(self, counts: Array) -> str | None:
        if counts.max() < _SKEWED * counts[counts > 0].min():
            return None
        return "the classes are skewed; task.class_weights=balanced makes each count alike in the loss"

    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        if weights is None:
            return functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        # Not over the batch's weights, as torch would, which gives a batch of one class no weight at all.
        return functional.cross_entropy(logits, labels, weights, reduction="none").mean()

    def soft_loss(self, student: Tensor, teacher: Tensor, temperature: float, t_squared: bool) -> Tensor:
        return soft_target(student, teacher, temperature, t_squared)

    def decode(self, logits: Array) -> Array:
        return np.asarray(np.argmax(logits, axis=1))

    @property
    def prediction_columns(self) -> dict[str, type]:
        return {"prediction": str, **{f"probability_{name}": float for name in self.classes}}

    def prediction_rows(self, predictions: Predictions, spread: float) -> list[list[Any]]:
        probabilities = softmax(predictions["logits"].astype(float), axis=1).round(DECIMALS).tolist()
        pairs = zip(predictions["prediction"], probabilities, strict=True)
        return [[self.classes[index], *row] for index, row in pairs]

    @property
    def usage(self) -> Usage:
        return self._usage(
            ", ".join(self.classes),
            "print(model.config.id2label[output.logits[0].argmax().item()])",
            "print(AutoConfig.from_pretrained(folder).id2label[outputs[0][0].argmax().item()])",
        )

    def describe_label(self, label: Any) -> str:
        return self.classes[int(label)]

    def describe_prediction(self, stored: StoredPredictions, row: int) -> str:
        return f"{super().describe_prediction(stored, row)} ({softmax(stored.logits[row]).max():.0%})"

    def constant_prediction(self, predictions: Sequence[Any], labels: Sequence[Any]) -> str | None:
        return f"one class, {self.classes[predictions[0]]!r}" if len(set(predictions)) == 1 else None

    def restoration(self, student: Sequence[Any], teacher: Sequence[Any]) -> dict[str, float]:
        from sklearn import metrics  # takes a second to import

        with warnings.catch_warnings(action="ignore"):  # of constant predictions
            rates = metrics.precision_recall_fscore_support(
                teacher,
                student,
                average="binary" if len(self.classes) == 2 else "macro",
                # With no positive on either side the student has missed nothing, and added nothing.
                zero_division=float(student == teacher),
            )
        found = dict(zip(("precision", "recall", "f1"), map(float, rates[:3]), strict=True))
        return {"agreement": float(metrics.accuracy_score(teacher, student)), **found}

    def distances(self, student: StoredPredictions, teacher: StoredPredictions) -> Array:
        """Returns the total variation between the class probabilities."""
        return np.asarray(np.abs(softmax(student.logits, 1) - softmax(teacher.logits, 1)).sum(1) / 2)
