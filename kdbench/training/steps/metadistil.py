"""MetaDistil (Zhou et al., 2022): the teacher learns from how its lesson changes the student."""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kdbench.errors import UserError
from kdbench.features import Batch
from kdbench.models.metadata import ModelMetadata
from kdbench.schema import Positive
from kdbench.terms.base import Needs
from kdbench.training.data.sampler import StepInfo
from kdbench.training.loop.step import Step, StepContext
from kdbench.training.optim.optimizer import Optimizer
from kdbench.training.steps.checks import live_model
from kdbench.transfer import to_device


class MetaDistil(Step):
    """A step that first trains the teacher on the quiz loss of a virtually updated student.

    `quiz_share` of the training rows are held out, to test the student on.
    """

    needs_teacher = trains_teacher = True
    why_unsplittable = "its teacher learns by a second derivative, through the gradient of the whole batch"

    def __init__(
        self, teacher_lr: Positive = 1e-5, quiz_share: Annotated[Positive, Field(lt=1)] = 0.1
    ) -> None:
        self.teacher_lr, self.quiz_share = teacher_lr, quiz_share

    def check(
        self, student: ModelMetadata, teacher: ModelMetadata, terms: Mapping[str, Needs], weighted: list[str]
    ) -> None:
        if not any(terms[name].teacher for name in weighted):
            raise UserError(
                "terms: MetaDistil trains its teacher through the terms, but no weighted one reads it."
            )

    def attach(self, context: StepContext) -> None:
        super().attach(context)
        self.teacher = live_model(context.teacher)
        weights = self.teacher.runner.network.requires_grad_(True).parameters()
        self.teacher_optimizer = Optimizer(weights, context.training.train, self.scales_loss)
        rows = len(context.labels)
        if rows < 2:
            raise UserError(
                "MetaDistil holds some training rows out, so it needs at least 2. Raise max_train."
            )
        # The same rows for every seed, as a split is.
        order = torch.randperm(rows, generator=torch.Generator().manual_seed(0))
        held_out = min(max(1, round(self.quiz_share * rows)), rows - 1)
        self.quiz_rows, self._training_rows = order[:held_out], order[held_out:]

    def training_rows(self) -> Tensor:
        return self._training_rows

    def notes(self) -> list[str]:
        return [
            f"the teacher learns at lr {self.teacher_lr:g} from a quiz on {len(self.quiz_rows)} held-out rows"
        ]

    def __call__(self, info: StepInfo, log_zero_weight: bool = False) -> dict[str, Tensor]:
        quiz_losses = []
        for index, batch in enumerate(info.batches):
            self.reseed("virtual step", info.step, index)
            quiz_loss = self.quiz_loss(batch, info)
            self.teacher_optimizer.backward(info.weighted(quiz_loss, batch))
            quiz_losses.append(quiz_loss.detach())
        self.teacher_optimizer.step(self.teacher_lr * info.lr_factor)
        return super().__call__(info, log_zero_weight) | {"quiz_loss": torch.stack(quiz_losses).mean()}

    def quiz_loss(self, batch: Batch, info: StepInfo) -> Tensor:
        """Returns the student's task loss after one SGD step on `batch`, as a function of the teacher."""
        network = self.student.network.train()
        weights = dict(network.named_parameters())
        # The fused attention kernels have no second derivative.
        with self.teacher.learning(), sdpa_kernel(SDPBackend.MATH):
            loss, _ = self.objective(self.student, self.teacher, batch, info.phase)
        gradients = torch.autograd.grad(
            loss, list(weights.values()), create_graph=True, materialize_grads=True
        )
        virtual = {
            name: weight.detach() - info.peak_lr * gradient
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }
        rows = self.quiz_rows[torch.randperm(len(self.quiz_rows))[: self.context.training.batch_size]]
        logits = self.student.forward(rows, weights=virtual).features().logits
        return self.context.task_loss(logits, to_device(self.context.labels[rows], network.device))

    def stateful(self) -> dict[str, Any]:
        teacher = {"teacher": self.teacher.runner.network, "teacher_optimizer": self.teacher_optimizer}
        return super().stateful() | teacher
