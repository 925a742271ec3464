"""The interface that every term implements."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, nn

from kdbench.features import Batch, Features, ModelShape
from kdbench.losses.soft import soft_target
from kdbench.schema import TaskKindName
from kdbench.terms.layer_maps import LayerMap


@dataclass(frozen=True)
class Needs:
    """What a term requires. The checks before launch, and the features to capture, follow from it."""

    teacher: bool = True
    layers: LayerMap | None = None  # a named map, or [student, teacher] pairs
    min_layers: int = 1  # with fewer aligned layers the term is constant
    max_layers: int | None = None
    attention: bool = False  # Q, K and V of those layers
    equal_heads: bool = False
    equal_widths: bool = False  # where they differ, it sees the student through a trained projection
    projection: bool = False  # it sees the student through that projection at equal widths too
    teacher_head: bool = False  # it calls `FrozenTeacher.head`
    shared_tokenizer: bool = False  # it compares the two models token by token
    task_kinds: tuple[TaskKindName, ...] | None = None  # None: all
    couples_examples: bool = False  # its value depends on which examples share a batch
    min_examples: int = 1  # in a smaller batch it is 0


class FrozenTeacher(Protocol):
    """The teacher on the training set, for a term's one-time work."""

    @property
    def rows(self) -> int:
        """The number of training examples."""

    def read(self, rows: Tensor) -> Features:
        """The term's layers for those examples [B]."""

    def head(self) -> Callable[[Tensor], Tensor]:
        """A frozen copy of the teacher's head: first tokens [B, D] -> logits [B, C]."""

    def stored(self, key: Any, build: Callable[[], Tensor]) -> Tensor:
        """`build()` on the CPU, kept for all runs with this teacher, data, layers, term and `key`."""


@dataclass(frozen=True)
class Context:
    """What a term may use to set itself up."""

    student: ModelShape
    teacher: ModelShape | None
    task_kind: TaskKindName
    task_loss: Callable[[Tensor, Tensor], Tensor]  # (logits [B, C], labels [B]) -> scalar
    max_length: int
    view: FrozenTeacher | None = None
    typical_length: float = 128  # of the training example that a token lies in, on average
    # (student logits, teacher logits, temperature, t_squared) -> scalar, as this kind of task takes it
    soft_loss: Callable[[Tensor, Tensor, float, bool], Tensor] = soft_target

    def frozen_teacher(self) -> FrozenTeacher:
        if self.view is None:
            raise ValueError("this run has no teacher: the term must leave `needs.teacher` on")
        return self.view


class Term(nn.Module):
    """One part of an objective. The constructor's arguments are the term's options in the config.

    Planning builds each term to check its options, so the constructor should be cheap. Parameters
    that a term owns are trained and checkpointed with the student, and left out of the saved model.
    """

    needs = Needs()  # or set in the constructor

    def idle_options(self, task_kind: TaskKindName) -> Collection[str]:
        """Those that have no effect here. They stay out of the run's id, so that no run repeats."""
        return ()

    def check(self, student: ModelShape, teacher: ModelShape) -> None:
        """Before launch: raises ValueError, with the remedy, for sizes that `needs` cannot rule out."""

    def prepare(self, context: Context) -> None:
        """One-time work before the first step, such as creating parameters."""

    def summarize(self, features: Features) -> Any:
        """What the term needs of the teacher: a tensor [B, ...], or a tuple or dict of such.

        Each example's summary must depend on that example alone, and not on the term's parameters.
        """
        return features.hidden if self.needs.layers else features.logits

    def summary_settings(self) -> Any:
        """What `summarize` depends on besides the layers, as JSON values, so that runs can share it.

        It counts only in the class that defines `summarize`. Without it, every option is taken to matter.
        """
        return ()

    def forward(self, student: Features, summary: Any, batch: Batch) -> Tensor:
        """The loss, a scalar. `summary` is None for a term that needs no teacher."""
        raise NotImplementedError
