"""One update of the student."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kdbench.errors import UserError
from kdbench.models.families import FAMILIES
from kdbench.models.metadata import PlannedModel
from kdbench.terms.base import Needs
from kdbench.training.backend.devices import reseed
from kdbench.training.data.sampler import StepInfo
from kdbench.training.loop.teacher_side import Evaluation, evaluate_first_batch
from kdbench.training.objective import Objective
from kdbench.training.optim.optimizer import Optimizer
from kdbench.training.optim.sparse_embedding import SparseEmbeddingUpdate
from kdbench.training.runner import ModelRunner
from kdbench.training.settings import TrainingConfig
from kdbench.training.teachers.cache.source import CachedTeacher
from kdbench.training.teachers.live import LiveTeacher


@dataclass(frozen=True)
class StepContext:
    """All that a step works on."""

    student: ModelRunner
    teacher: LiveTeacher | None
    objective: Objective
    training: TrainingConfig
    labels: Tensor  # of the whole training set, on the CPU
    cached: CachedTeacher | None = None  # stands in for the teacher
    vocabulary: Tensor | None = None  # the student's token ids that training can meet


class Step:
    """A subclass's constructor takes its options under `method.step`. Planning builds it to check them."""

    needs_teacher = False  # even if no term does
    trains_teacher = False  # so its summaries cannot be cached
    starts_from_teacher = False  # the student is cut from the fine-tuned teacher

    def check(
        self, student: PlannedModel, teacher: PlannedModel, terms: Mapping[str, Needs], weighted: list[str]
    ) -> None:
        """Raises UserError if the step cannot work on these models or terms. `weighted` are above 0."""

    def attach(self, context: StepContext) -> None:
        self.context, self.student, self.objective = context, context.student, context.objective
        self._begun_phases: set[str | None] = set()
        network, embedding = self.student.network, None
        table = network.model.get_input_embeddings()
        if context.vocabulary is not None and type(table) is nn.Embedding:
            embedding = SparseEmbeddingUpdate(table, context.vocabulary)
        self.optimizer = self.optimizer_of(network, self.objective, embedding=embedding)

    def training_rows(self) -> Tensor:
        """The rows that the student learns from."""
        return torch.arange(len(self.context.labels))

    def notes(self) -> list[str]:
        """What the run says of its step when it starts."""
        return []

    def __call__(self, info: StepInfo, log_zero_weight: bool = False) -> dict[str, Tensor]:
        """Gives each term's value, `loss` and `grad_norm`, still on the device."""
        if info.starts_phase:
            self.optimizer.reset_state()
        means = self.accumulate(self.student, self.optimizer, info, "step", log_zero_weight)
        return means | {"grad_norm": self.optimizer.step(info.lr)}

    def stateful(self) -> dict[str, Any]:
        """What a checkpoint must hold: objects with `state_dict` and `load_state_dict`."""
        return {"student": self.student.network, "terms": self.objective, "optimizer": self.optimizer}

    def accumulate(
        self,
        student: ModelRunner,
        optimizer: Optimizer,
        info: StepInfo,
        purpose: str,
        log_zero_weight: bool = False,
    ) -> dict[str, Tensor]:
        """Leaves the objective's gradient, averaged over the moment's rows, with `optimizer`."""
        student.network.train()
        teacher = self.context.cached or self.context.teacher

        def evaluate(index: int) -> Evaluation:
            self.reseed(purpose, info.step, index)
            loss, values = self.objective(student, teacher, info.batches[index], info.phase, log_zero_weight)
            return loss, values

        means: dict[str, Tensor] = {}
        for index, batch in enumerate(info.batches):
            if info.phase in self._begun_phases:
                loss, values = evaluate(index)
            else:
                self._begun_phases.add(info.phase)
                loss, values = evaluate_first_batch(
                    self.objective.terms, info.phase, partial(evaluate, index)
                )
            optimizer.backward(info.weighted(loss, batch))
            for name, value in (values | {"loss": loss.detach()}).items():
                means[name] = means.get(name, 0) + info.weighted(value, batch)
        return means

    def optimizer_of(self, *modules: nn.Module, embedding: SparseEmbeddingUpdate | None = None) -> Optimizer:
        parameters = (parameter for module in modules for parameter in module.parameters())
        return Optimizer(
            parameters, self.context.training.train, self.student.network.autocast == torch.float16, embedding
        )

    def reseed(self, *purpose: Any) -> None:
        reseed(self.student.network.device, self.context.training.seed, *purpose)

    @property
    def teacher(self) -> LiveTeacher:
        assert self.context.teacher is not None, "only for a step that sets `needs_teacher`"
        return self.context.teacher


def require_one_architecture(student: PlannedModel, teacher: PlannedModel, why: str) -> None:
    ours, theirs = student.metadata.architecture, teacher.metadata.architecture
    if ours is None or ours != theirs or student.shape.layers > teacher.shape.layers:
        raise UserError(
            f"method.step: {why}, so both need one architecture ({', '.join(FAMILIES)}), width and "
            f"tokenizer, and the student may not be deeper. The teacher is {teacher}, the student "
            f"{student}. Use student=from_teacher."
        )
