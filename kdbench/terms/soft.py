"""The terms on the teacher's predictions."""

from torch import Tensor
from torch.nn import functional

from kdbench.features import Batch, Features
from kdbench.losses.numerics import masked_mean
from kdbench.losses.soft import soft_target
from kdbench.schema import Positive, TaskKindName
from kdbench.terms.base import Term


class SoftTarget(Term):
    """The teacher's softened class probabilities, or its score in regression."""

    def __init__(self, temperature: Positive = 1.0, t_squared: bool = True) -> None:
        super().__init__()
        self.temperature = temperature
        self.t_squared = t_squared

    def idle_options(self, task_kind: TaskKindName) -> tuple[str, ...]:
        return ("temperature", "t_squared") if task_kind == "regression" else ()

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        return soft_target(student.logits, summary, self.temperature, self.t_squared)


class LogitMse(Term):
    """The teacher's logits as they are."""

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        if summary.ndim == 2:
            return functional.mse_loss(student.logits, summary)
        real = student.mask if student.real is None else student.real
        return masked_mean((student.logits - summary).square(), real.unsqueeze(1))
