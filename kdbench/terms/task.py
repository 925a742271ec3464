"""The term on the labels."""

from torch import Tensor

from kdbench.features import Batch, Features
from kdbench.terms.base import Context, Needs, Term


class TaskLoss(Term):
    """The task's loss on the labels, such as the cross-entropy. It needs no teacher."""

    needs = Needs(teacher=False)

    def prepare(self, context: Context) -> None:
        self._task_loss = context.task_loss

    def forward(self, student: Features, summary: None, batch: Batch) -> Tensor:
        return self._task_loss(student.logits, batch.labels)
