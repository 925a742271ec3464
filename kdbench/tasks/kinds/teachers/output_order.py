"""Checks a ready teacher's lists against the labels, since its outputs may be named out of order."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kdbench.errors import UserError
from kdbench.tasks.kinds.tallies import Lists, score_lists
from kdbench.tasks.kinds.teachers.base import Sample, TeacherCheck
from kdbench.tasks.metrics import Array
from kdbench.tasks.split import Split

if TYPE_CHECKING:
    from kdbench.tasks.kinds.lists import ListTask

# A refusal needs this much more of the main metric, and a gain that luck gives once in a thousand times.
_MARGIN, _DEVIATIONS = 0.1, 3.3


@dataclass(frozen=True)
class ListCheck(TeacherCheck):
    """The check of a teacher whose answers are lists."""

    kind: "ListTask"

    def judge(self, sample: Sample, rounds: Iterable[tuple[Split, dict[str, Any]]]) -> list[str]:
        """Reads as many rounds as it takes to judge the order of the outputs."""
        order = OutputOrder(self.kind, [], [])
        for rows, predictions in rounds:
            labels, answers = self.kind.label_columns(rows)["label"], predictions["prediction"]
            order = OutputOrder(self.kind, [*order.labels, *labels], [*order.answers, *answers])
            if order.is_clearly_right:
                break
        order.require_plausible(self.teacher.checkpoint, self.teacher.outputs)
        return []

    def require_plausible(self, split: Split, predictions: dict[str, Any]) -> None:
        order = OutputOrder(self.kind, self.kind.label_columns(split)["label"], predictions["prediction"])
        order.require_plausible(self.teacher.checkpoint, self.teacher.outputs)


@dataclass(frozen=True)
class OutputOrder:
    """A teacher's answers beside the labels of the same rows, and the order of its outputs that fits best."""

    kind: "ListTask"
    labels: Lists
    answers: Lists

    @property
    def is_clearly_right(self) -> bool:
        """Whether the teacher knows something of the task, and no other order fits much better."""
        as_named, reordered = self._scores
        return as_named > _MARGIN and reordered <= as_named + _MARGIN

    def require_plausible(self, checkpoint: str, outputs: tuple[int, ...]) -> None:
        """Refuses a teacher that is clearly read the wrong way. `outputs` is which output each class is.

        The score decides as well as the single words, since IOB1's I stands where IOB2 has its B.
        """
        as_named, reordered = self._scores
        if reordered <= as_named + _MARGIN or not self._beats_luck():
            return
        fits, classes, noun = _covariances(*self._marks), self.kind.classes, self.kind.reader.noun
        read = int((fits[np.arange(len(fits)), self._meant] - fits.diagonal()).argmax())
        raise UserError(
            f"teacher.checkpoint: the {self._metric} of {checkpoint} is {as_named:.0%} on {len(self.labels)} "
            f"rows of the task, but {reordered:.0%} with its {noun}s in another order. Its output "
            f"{outputs[read]} is read as {classes[read]!r}, but fits {classes[self._meant[read]]!r}. Give "
            f"teacher.labels the {noun}s in the order that it was trained with."
        )

    @property
    def _metric(self) -> str:
        return self.kind.reader.metrics(self.kind.classes)[0]

    @cached_property
    def _marks(self) -> tuple[Array, Array]:
        """The teacher's and the true ones, each [rows or words, C]."""
        return self.kind.marks(self.answers), self.kind.marks(self.labels)

    @cached_property
    def _meant(self) -> Array:
        return _best_order(*self._marks)

    @cached_property
    def _scores(self) -> tuple[float, float]:
        """The main metric as the outputs are named, and in the best order."""
        kind = self.kind
        reordered = [
            kind.reader.as_answer(self._meant[kind.marks([answer]).nonzero()[1]].tolist(), kind.classes)
            for answer in self.answers
        ]
        score = partial(score_lists, self._metric, self.labels)
        return score(self.answers), score(reordered)

    def _beats_luck(self) -> bool:
        """Whether the order that is best on one half of the rows or words also gains on the other."""
        half = len(self._marks[0]) // 2
        if half < 2:
            return False
        meant = _best_order(*(marks[:half] for marks in self._marks))
        said, true = (marks[half:] - marks[half:].mean(0) for marks in self._marks)
        gains = (said * (true[:, meant] - true)).sum(1)
        return bool(gains.mean() > _DEVIATIONS * gains.std() / np.sqrt(len(gains)))


def _covariances(said: Array, true: Array) -> Array:
    """Returns how far each output goes with each class, [C, C]. Always giving one class gains nothing."""
    return np.asarray((said - said.mean(0)).T @ true / len(true))


def _best_order(said: Array, true: Array) -> Array:
    """Returns the class that each output stands for, [C]. A tie leaves it where it is."""
    from scipy.optimize import linear_sum_assignment  # takes a second to import

    fits = _covariances(said, true)
    return np.asarray(linear_sum_assignment(fits + 1e-9 * np.eye(len(fits)), maximize=True)[1])
