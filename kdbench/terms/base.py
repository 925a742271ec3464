"""The interface that every term implements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from kdbench.features import Batch, Features, ModelShape
from kdbench.schema import TaskKind
from kdbench.terms.layer_maps import LayerMap


@dataclass(frozen=True)
class Needs:
    """What a term requires. The checks before launch, and the features to capture, follow from it."""

    teacher: bool = True
    layers: LayerMap | None = None  # a named map, or [student, teacher] pairs
    min_layers: int = 1  # with fewer aligned layers the term is constant
    shared_tokenizer: bool = False  # it compares the two models token by token
    task_kinds: tuple[TaskKind, ...] = ("classification", "regression")
    couples_examples: bool = False  # its value depends on which examples share a batch


@dataclass(frozen=True)
class Context:
    """What a term may use to set itself up."""

    student: ModelShape
    teacher: ModelShape | None
    task_kind: TaskKind
    task_loss: Callable[[Tensor, Tensor], Tensor]  # (logits [B, C], labels [B]) -> scalar
    max_length: int


class Term(nn.Module):
    """One part of an objective. The constructor's arguments are the term's options in the config.

    Planning builds each term to check its options, so the constructor should be cheap. Parameters
    that a term owns are trained and checkpointed with the student, and left out of the saved model.
    """

    needs = Needs()

    def prepare(self, context: Context) -> None:
        """One-time work before the first step, such as creating parameters."""

    def summarize(self, features: Features) -> Any:
        """What the term needs of the teacher: a tensor [B, ...], or a tuple or dict of such.

        Each example's summary must depend on that example alone, and not on the term's parameters.
        """
        return features.hidden if self.needs.layers else features.logits

    def forward(self, student: Features, summary: Any, batch: Batch) -> Tensor:
        """The loss, a scalar. `summary` is None for a term that needs no teacher."""
        raise NotImplementedError
