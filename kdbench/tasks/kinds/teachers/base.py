"""The interfaces by which a kind reads and checks a ready teacher."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from kdbench.features import HeadSpec
from kdbench.tasks.metrics import Array
from kdbench.tasks.split import Split

ROWS_PER_ROUND = 32  # that a teacher reads before launch


class ReadyHead(Protocol):
    """The head of a teacher that is used as it is, as its config and `teacher.labels` describe it."""

    @property
    def checkpoint(self) -> str: ...

    @property
    def outputs(self) -> int: ...

    @property
    def problem_type(self) -> str | None: ...

    @property
    def has_sigmoid(self) -> bool: ...

    def choice_order(self, classes: tuple[str, ...] | None) -> tuple[int, ...]:
        """Returns which output each class is, where a text has one. With None it must give one score."""

    def list_order(self, head: HeadSpec) -> tuple[int, ...]:
        """Returns which output each of the head's is, where an answer is a list."""


@dataclass(frozen=True)
class Reading:
    """How a ready teacher's outputs become the task's."""

    outputs: tuple[int, ...]  # which of its own each is
    sigmoid: tuple[float, float] | None = None  # the range that its one output is squeezed into
    notes: tuple[str, ...] = ()  # on what the user might not expect


@dataclass
class Sample:
    """What a teacher has read before launch, round by round."""

    labels: list[float] = field(default_factory=list)  # as in `Split.labels`
    rounds: list[Tensor] = field(default_factory=list)  # the logits, each [B, C] or [B, C, N]
    read: list[Tensor] = field(default_factory=list)  # by the output layer, each [B, D] or [tokens, D]

    @property
    def scored(self) -> tuple[Array, Array]:
        return torch.cat(self.rounds).numpy(), np.array(self.labels)


@dataclass(frozen=True)
class CheckedTeacher:
    """A ready teacher, as a check knows it."""

    checkpoint: str
    outputs: tuple[int, ...]  # as in `Reading`
    saved_outputs: int  # how many its own head has


@dataclass(frozen=True)
class TeacherCheck:
    """Holds a ready teacher against the labels. This one has none to go by, and so finds no fault."""

    teacher: CheckedTeacher

    def row_order(self, labels: Array) -> Array:
        """Returns all rows in the fixed order in which a sample takes them."""
        return np.random.RandomState(0).permutation(len(labels))

    def targets(self, sample: Sample) -> Tensor | None:
        """Returns what training would have drawn the saved outputs towards, [rows, outputs], if known."""
        return None

    def is_settled(self, sample: Sample) -> bool:
        """Whether the sample need not grow."""
        return True

    def is_useless(self, sample: Sample) -> bool:
        """Whether the sample is large enough to show that the teacher does not beat chance."""
        return False

    def judge(self, sample: Sample, rounds: Iterable[tuple[Split, dict[str, Any]]]) -> list[str]:
        """Refuses before launch a teacher that is clearly read the wrong way, and returns warnings.

        `rounds` are rows with the teacher's predictions, which are made only as they are asked for.
        """
        return []

    def require_plausible(self, split: Split, predictions: dict[str, Any]) -> None:
        """Refuses a teacher whose predictions for a whole split show that it is read the wrong way."""
