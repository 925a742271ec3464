"""One update of the student, from the batches of a step to the optimiser's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kdbench.errors import UserError
from kdbench.models.depths import rate_scales
from kdbench.models.feature_model import FeatureModel
from kdbench.models.metadata import ModelMetadata
from kdbench.terms.base import Needs
from kdbench.training.backend.devices import reseed
from kdbench.training.data.sampler import StepInfo
from kdbench.training.loop.gradient_norms import NORM, gradient_norms
from kdbench.training.loop.teacher_side import Evaluation, evaluate_first_batch
from kdbench.training.objective import Objective
from kdbench.training.optim.chosen import ChosenOptimizer
from kdbench.training.optim.optimizer import Choice, Optimizer, Rate
from kdbench.training.optim.sparse_embedding import SparseEmbeddingUpdate
from kdbench.training.runner import ModelRunner
from kdbench.training.settings import TrainingConfig
from kdbench.training.teachers.base import TeacherSource


@dataclass(frozen=True)
class StepContext:
    """All that a step works on."""

    student: ModelRunner
    teacher: TeacherSource | None
    objective: Objective
    training: TrainingConfig
    labels: Tensor  # of the whole training set, on the CPU
    task_loss: Callable[[Tensor, Tensor], Tensor]  # (logits, labels) -> a scalar
    vocabulary: Tensor | None = None  # the student's token ids that training can meet


class Step:
    """One update of the student: forward, backward, and the optimiser's step.

    The subclasses in `training/steps/` do more. Their constructors take the options under `method.step`,
    and planning builds them to check those.
    """

    needs_teacher = False  # even if no term does
    trains_teacher = False  # so its summaries cannot be cached
    starts_from_teacher = False  # the student is cut from the fine-tuned teacher
    why_unsplittable: str | None = None  # why it needs the whole run on one device

    def __call__(self, info: StepInfo, log_zero_weight: bool = False) -> dict[str, Tensor]:
        """Makes the update. Returns each term's value, `loss` and `grad_norm`, still on the device."""
        if info.starts_phase:
            self.optimizer.reset_state()
        means = self.accumulate(self.student, self.optimizer, info, "step", log_zero_weight)
        grad_norm = self.optimizer.step(info.lr, info.lr_factor)
        return means | {"grad_norm": grad_norm}

    def accumulate(
        self,
        student: ModelRunner,
        optimizer: Optimizer,
        info: StepInfo,
        purpose: str,
        log_zero_weight: bool = False,
    ) -> dict[str, Tensor]:
        """Runs the step's batches forward and backward. Returns the terms and the loss, as means over rows.

        The gradients stay with `optimizer`. `purpose` seeds dropout, together with the step's number.
        """
        student.network.train()

        def forward(index: int) -> Evaluation:
            self.reseed(purpose, info.step, index)
            batch, teacher = info.batches[index], self.context.teacher
            loss, values = self.objective(student, teacher, batch, info.phase, log_zero_weight, detach=False)
            return loss, values

        means: dict[str, Tensor] = {}
        for index, batch in enumerate(info.batches):
            if info.phase in self._begun_phases:
                loss, values = forward(index)
            else:  # the same, but it also finds the terms' parameters that get no gradient
                self._begun_phases.add(info.phase)
                loss, values = evaluate_first_batch(
                    self.objective.terms, info.phase, partial(forward, index), self.group
                )
            if info.measures_gradients and index == 0 and student is self.student:
                means |= self._norms_by_term(info, values)
            optimizer.backward(info.weighted(loss, batch), is_last=index + 1 == len(info.batches))
            for name, value in (values | {"loss": loss}).items():
                means[name] = means.get(name, 0) + info.weighted(value.detach(), batch)
        return means

    def _norms_by_term(self, info: StepInfo, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns the norm of each weighted term's gradient, times fp16's loss scale.

        It goes back through the step's own graph, so no term runs again and nothing is drawn.
        """
        losses = {
            NORM + term.name: self.optimizer.scaler.scale(term.weight_at(info.progress) * values[term.name])
            for term in self.objective.weighted(info.phase)
        }
        return gradient_norms(losses, self.student.network, self.group)

    def check(
        self, student: ModelMetadata, teacher: ModelMetadata, terms: Mapping[str, Needs], weighted: list[str]
    ) -> None:
        """Raises UserError if the step cannot work on these models or terms. `weighted` are above 0."""

    def check_devices(self, method: str, devices: int) -> None:
        """Raises UserError if the step cannot be split over that many devices."""
        if devices > 1 and self.why_unsplittable:
            raise UserError(
                f"the method {method} cannot be split over devices: {self.why_unsplittable}. Launch it by "
                "itself, with hardware.devices_per_run=1."
            )

    def attach(self, context: StepContext) -> None:
        """Binds the step to a run, and builds the optimiser. It is called once, before the first update."""
        self.context, self.student, self.objective = context, context.student, context.objective
        self.group = context.objective.group
        self._begun_phases: set[str | None] = set()
        network, embedding = self.student.network, None
        table = network.model.get_input_embeddings()
        if context.vocabulary is not None and type(table) is nn.Embedding:
            embedding = SparseEmbeddingUpdate(table, context.vocabulary)
        self.optimizer = self.build_optimizer(network, self.objective, embedding=embedding)

    def build_optimizer(
        self, network: FeatureModel, *others: nn.Module, embedding: SparseEmbeddingUpdate | None = None
    ) -> Optimizer:
        """Returns the optimiser that the keys under `train` ask for, of the student or of a copy of it."""
        training, train = self.context.training, self.context.training.train
        parameters = (parameter for module in (network, *others) for parameter in module.parameters())
        scales = rate_scales(network, train.layer_decay) if train.layer_decay != 1 else {}
        rates = {parameter: Rate(scale) for parameter, scale in scales.items()}
        rates |= {parameter: Rate(peak=peak) for parameter, peak in self.objective.own_rates().items()}
        choice = None
        if train.optimizer:
            inside = network.blocks if network.family else network.model.base_model
            layers = (layer for layer in inside.modules() if not isinstance(layer, nn.Embedding))
            matrices = {own for layer in layers for own in layer.parameters(recurse=False) if own.ndim == 2}
            choice = Choice(ChosenOptimizer(train.optimizer), training.lr, matrices)
        return Optimizer(parameters, train, self.scales_loss, embedding, rates, choice, self.group)

    @property
    def scales_loss(self) -> bool:
        return self.student.network.autocast == torch.float16

    def training_rows(self) -> Tensor:
        """Returns the rows that the student learns from."""
        return torch.arange(len(self.context.labels))

    def notes(self) -> list[str]:
        """Returns what the run says of its step when it starts."""
        return []

    def stateful(self) -> dict[str, Any]:
        """Returns what a checkpoint must hold: objects with `state_dict` and `load_state_dict`."""
        return {"student": self.student.network, "terms": self.objective, "optimizer": self.optimizer}

    def reseed(self, *purpose: Any) -> None:
        """Makes the random draws that follow depend on the run's seed and on `purpose` alone."""
        reseed(self.student.network.device, self.context.training.seed, *purpose)
