"""The terms on the teacher's predictions."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from kdbench.features import Batch, Features
from kdbench.losses.numerics import masked_mean
from kdbench.losses.soft import soft_target
from kdbench.schema import Positive, TaskKindName
from kdbench.terms.base import Context, Term

_IDLE_OPTIONS = {"regression": ("temperature", "t_squared")}


class SoftTarget(Term):
    """Matches the teacher's softened class probabilities, or its score in regression."""

    def __init__(self, temperature: Positive = 1.0, t_squared: bool = True) -> None:
        super().__init__()
        self.temperature = temperature
        self.t_squared = t_squared
        self._soft_loss: Callable[[Tensor, Tensor, float, bool], Tensor] = soft_target  # until `prepare`

    def idle_options(self, task_kind: TaskKindName) -> tuple[str, ...]:
        return _IDLE_OPTIONS.get(task_kind, ())

    def prepare(self, context: Context) -> None:
        self._soft_loss = context.soft_loss

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        return self._soft_loss(student.logits, summary, self.temperature, self.t_squared)


class LogitMse(Term):
    """Matches the teacher's logits as they are, by their mean squared error."""

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        if student.logit_mask is None:
            return functional.mse_loss(student.logits, summary)
        return masked_mean((student.logits - summary).square(), student.logit_mask)
