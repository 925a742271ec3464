"""The interface that every term implements."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, nn

from kdbench.features import Batch, Features, ModelShape
from kdbench.losses.soft import soft_target
from kdbench.schema import TaskKindName
from kdbench.terms.layer_maps import LayerMap

LOGGED = "_kdbench_logged"  # the attribute of a term from which the objective takes what `log` was given


@dataclass(frozen=True)
class Needs:
    """What a term requires of the models, the task and the batch.

    kdbench checks it before launch, and captures only the features that it asks for. For example,
    `Needs(layers="last", equal_widths=True)` gives a term both models' last hidden states at one width.
    """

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
    takes_basis: bool = (
        False  # given `Context.basis`, it narrows the teacher's states and needs no projection
    )


class FrozenTeacher(Protocol):
    """Gives a term the teacher's outputs on the training set, for one-time work in `Term.prepare`."""

    @property
    def rows(self) -> int:
        """The number of training examples."""

    def read(self, rows: Tensor) -> Features:
        """Returns the teacher's features, with the term's layers, for the training examples `rows` [B]."""

    def head(self) -> Callable[[Tensor], Tensor]:
        """Returns a frozen copy of the teacher's head: first tokens [B, D] -> logits [B, C]."""

    def stored(self, key: Any, build: Callable[[], Tensor]) -> Tensor:
        """Returns `build()` on the CPU, from the store if it is there.

        It is kept for all runs with this teacher, data, layers, term and `key`.
        """


@dataclass(frozen=True)
class Context:
    """What `Term.prepare` is told of its run: the two models' sizes, the task and the teacher."""

    student: ModelShape
    teacher: ModelShape | None
    task_kind: TaskKindName
    task_loss: Callable[[Tensor, Tensor], Tensor]  # (logits [B, C], labels [B]) -> scalar
    max_length: int
    view: FrozenTeacher | None = None
    typical_length: float = 128  # of the training example that a token lies in, on average
    # (student logits, teacher logits, temperature, t_squared) -> scalar, as this kind of task takes it
    soft_loss: Callable[[Tensor, Tensor, float, bool], Tensor] = soft_target
    # [D of the teacher, D of the student], on the CPU: the directions that a narrowed student has kept
    basis: Tensor | None = None
    tokenizer: Any = None  # the student's, which gave `Batch.input_ids`

    def frozen_teacher(self) -> FrozenTeacher:
        """Returns the teacher on the training set. Raises ValueError if the run has none."""
        if self.view is None:
            raise ValueError("this run has no teacher: the term must leave `needs.teacher` on")
        return self.view


class Term(nn.Module):
    """One loss of a distillation method. A method's objective is a weighted sum of terms.

    A subclass says in `needs` what it reads of the two models. For each batch, `summarize` reduces the
    teacher's features to what the loss needs, which kdbench can cache, and `forward` compares the student's
    features with that summary:

        class SentenceL1(Term):
            needs = Needs(layers="last", equal_widths=True)

            def summarize(self, features):
                return features.sentence  # [B, L, D]

            def forward(self, student, summary, batch):
                return (student.sentence - summary).abs().mean()

    The constructor's arguments are the term's options in the config. Planning builds each term to check its
    options, so the constructor should be cheap. Parameters that a term owns are trained and checkpointed with
    the student, and left out of the saved model. Its keys `parameter_lr` and `save_parameters` give them
    a rate and a file of their own.
    """

    needs = Needs()  # or set in the constructor

    def idle_options(self, task_kind: TaskKindName) -> Collection[str]:
        """Returns the names of the options that have no effect on this kind of task.

        They stay out of the run's id, so that no run repeats.
        """
        return ()

    def check(self, student: ModelShape, teacher: ModelShape) -> None:
        """Raises ValueError, with the remedy, for model sizes that `needs` cannot rule out.

        It is called before launch.
        """

    def prepare(self, context: Context) -> None:
        """Does one-time work before the first step, such as creating parameters."""

    def summarize(self, features: Features) -> Any:
        """Returns what the term needs of the teacher: a tensor [B, ...], or a tuple or dict of such.

        By default that is the hidden states [B, L, N, D] if `needs` names layers, and else the logits.
        Each example's summary must depend on that example alone, and not on the term's parameters.
        """
        return features.hidden if self.needs.layers else features.logits

    def summary_settings(self) -> Any:
        """Returns what `summarize` depends on besides the layers, so that runs can share its cache.

        It must consist of JSON values, and counts only in the class that defines `summarize`. Without it,
        every option is taken to matter.
        """
        return ()

    def log(self, name: str, value: Tensor | float) -> None:
        """Adds a number to the curve and to W&B, as `terms/TERM/name`. Call it in `forward`.

        A tensor is read only when a record is due, so give it as it is, without `item()`.
        """
        vars(self).setdefault(LOGGED, {})[name] = value

    def example_weights(self, lengths: Tensor) -> Tensor | None:
        """Returns each example's weight [B] if the loss is a weighted mean over examples, and else None.

        `lengths` [B] are their numbers of positions, on the CPU: a mean over tokens returns just those. It
        lets each of several devices compute the term on its own examples. With None they all compute it on
        the whole batch, which is always right. A subclass of yours does not inherit it.
        """
        return None

    def forward(self, student: Features, summary: Any, batch: Batch) -> Tensor:
        """Returns the loss, a scalar, from the student's features and the teacher's summary.

        `summary` is what `summarize` gave for this batch, or None for a term that needs no teacher.
        """
        raise NotImplementedError
