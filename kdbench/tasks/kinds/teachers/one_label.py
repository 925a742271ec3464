"""Checks a ready teacher of classes or of scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kdbench.errors import FINE_TUNE_IT
from kdbench.tasks.kinds.teachers.agreement import beats_chance, check_agreement, is_clearly_right
from kdbench.tasks.kinds.teachers.base import ROWS_PER_ROUND, Sample, TeacherCheck
from kdbench.tasks.metrics import Array
from kdbench.tasks.split import Split

_ROWS_TO_CONVICT = 100  # of having learnt nothing


@dataclass(frozen=True)
class _LogitCheck(TeacherCheck, ABC):
    """Holds the logits [rows, C] against the labels [rows]."""

    classes: tuple[str, ...] | None = None

    def targets(self, sample: Sample) -> Tensor:
        return torch.tensor(sample.labels).unsqueeze(1)

    def is_settled(self, sample: Sample) -> bool:
        return is_clearly_right(*sample.scored)

    def is_useless(self, sample: Sample) -> bool:
        return len(sample.labels) >= _ROWS_TO_CONVICT and not beats_chance(*sample.scored)

    def judge(self, sample: Sample, rounds: Iterable[tuple[Split, dict[str, Any]]]) -> list[str]:
        (logits, labels), name = sample.scored, self.teacher.checkpoint
        check_agreement(name, logits, labels, self.classes, self.teacher.outputs)
        ranks_well = self.teacher.saved_outputs == 1 and beats_chance(logits[:, -1:], labels)
        if ranks_well and (misfit := self._misfit(logits, labels)):
            return [f"teacher.checkpoint: {misfit}. {FINE_TUNE_IT}"]
        if fault := self._ignorance(sample):
            return [f"teacher.checkpoint: {name} {fault}, so it has little to teach. {FINE_TUNE_IT}"]
        return []

    def require_plausible(self, split: Split, predictions: dict[str, Any]) -> None:
        teacher = self.teacher
        check_agreement(
            teacher.checkpoint, predictions["logits"], split.labels, self.classes, teacher.outputs
        )

    @abstractmethod
    def _misfit(self, logits: Array, labels: Array) -> str | None:
        """Says so if a single output is not on the scale that it is read on."""

    def _ignorance(self, sample: Sample) -> str | None:
        """Says so if the teacher knows nothing of the task, although no other order of classes fits."""
        if self.is_useless(sample):
            return f"is not clearly better than chance on {len(sample.labels)} rows"
        return None


@dataclass(frozen=True)
class ClassCheck(_LogitCheck):
    """The check of a teacher that gives a text one of `classes`."""

    classes: tuple[str, ...] = ()

    def row_order(self, labels: Array) -> Array:
        """Lets the classes take turns, so that a rare one counts too."""
        order = super().row_order(labels)
        grouped = order[np.argsort(labels[order], kind="stable")]
        turns = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
        return grouped[np.argsort(turns, kind="stable")]

    def targets(self, sample: Sample) -> Tensor:
        ids = super().targets(sample)
        return ids if self.teacher.saved_outputs == 1 else (ids == torch.arange(len(self.classes))).float()

    def _misfit(self, logits: Array, labels: Array) -> str | None:
        if (only := self._only_class(logits)) is None:
            return None
        return (
            f"the one output of {self.teacher.checkpoint} is read as log-odds, and it puts all of "
            f"{len(labels)} rows in the class {only}"
        )

    def _ignorance(self, sample: Sample) -> str | None:
        logits, labels = sample.scored
        if len(labels) >= ROWS_PER_ROUND and (only := self._only_class(logits)) is not None:
            return f"puts all of {len(labels)} rows in the class {only}"
        return super()._ignorance(sample)

    def _only_class(self, logits: Array) -> str | None:
        predicted = set(logits.argmax(1))
        return self.classes[predicted.pop()] if len(predicted) == 1 else None


class ScoreCheck(_LogitCheck):
    """The check of a teacher that gives a text a score."""

    def _misfit(self, logits: Array, labels: Array) -> str | None:
        scores = logits[:, 0]
        if not (np.square(scores - labels).mean() > labels.var() or scores.std() < labels.std() / 5):
            return None
        return (
            f"{self.teacher.checkpoint} scores on another scale than the task. It gives {scores.min():.3g} "
            f"to {scores.max():.3g} where the labels are {labels.min():.3g} to {labels.max():.3g}, so the "
            "student is pulled between the two"
        )
