"""A method: the weighted sum of its terms."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn

from kdbench.errors import UserError
from kdbench.features import Batch, Features
from kdbench.losses.numerics import gradients_to_teacher
from kdbench.terms.base import Context
from kdbench.terms.catalog import TermSpec
from kdbench.terms.weighted import WeightedTerm, is_projected, layers_of
from kdbench.training.backend.devices import reseed
from kdbench.training.runner import ModelRunner
from kdbench.training.teachers.live import LiveTeacher, SummarySource, TeacherView

_CPU = torch.device("cpu")


class Objective(nn.Module):
    """Its parameters are those that the terms own, and the projection that they share."""

    def __init__(
        self, specs: Mapping[str, TermSpec], context: Context, teacher: LiveTeacher | None, seed: int
    ) -> None:
        super().__init__()
        self.terms: list[WeightedTerm] = []
        # By name, so that the order in a YAML file, which is not in the id, cannot change a sum's rounding.
        for name, spec in sorted(specs.items()):
            reseed(_CPU, seed, "term", name)
            module = spec.build()
            shapes = (module.needs, context.student, context.teacher)
            term = WeightedTerm(
                name, module, spec.weight, spec.phase, layers_of(*shapes), is_projected(*shapes), spec.options
            )
            module.prepare(replace(context, view=TeacherView(teacher, term) if teacher else None))
            self.terms.append(term)
            self.add_module(f"term_{name}", module)
        if context.teacher and any(term.projected for term in self.terms):
            reseed(_CPU, seed, "projection")
            self.projection = nn.Linear(context.student.width, context.teacher.width)

    def forward(
        self,
        student: ModelRunner,
        teacher: SummarySource | None,
        batch: Batch,
        phase: str | None = None,
        log_zero_weight: bool = False,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and each term's value before its weight. `log_zero_weight` adds the terms of weight 0."""
        terms = [term for term in self.terms if term.phase == phase]
        weighted = [term for term in terms if term.weight]
        values = self._values(weighted, student, teacher, batch)
        loss = torch.stack([term.weight * values[term.name] for term in weighted]).sum()
        # Afterwards and in passes of their own, so that they cannot shift a draw or a rounding of the others.
        if watched := [term for term in terms if log_zero_weight and not term.weight]:
            with torch.no_grad():
                values |= self._values(watched, student, teacher, batch)
        return loss, {name: value.detach() for name, value in values.items()}

    def _values(
        self, terms: list[WeightedTerm], student: ModelRunner, teacher: SummarySource | None, batch: Batch
    ) -> dict[str, Tensor]:
        teacher_terms = [term for term in terms if term.needs.teacher]
        summaries = teacher.summaries(teacher_terms, batch) if teacher_terms and teacher else {}
        requests = [(term.layers.student, term.needs) for term in terms]
        values = {}
        for term, features in zip(terms, student.features(batch.rows, requests), strict=True):
            with gradients_to_teacher() if term.trains_teacher_side else nullcontext():
                value = term.module(
                    self._project(features) if term.projected else features, summaries.get(term.name), batch
                )
            if not isinstance(value, Tensor) or value.ndim:
                raise UserError(f"the term {term.name} must return a scalar tensor. Take a mean or a sum.")
            values[term.name] = value
        return values

    def _project(self, features: Features) -> Features:
        counted = features.mask[:, None, :, None]
        hidden = features.once(self.projection, lambda: self.projection(features.hidden).where(counted, 0))
        return replace(features, hidden=hidden)


def formula(specs: Mapping[str, TermSpec]) -> str:
    """Such as `0.5*task + 0.5*soft(temperature=5)`, with the options that are not at their defaults."""

    def spelled(name: str, spec: TermSpec) -> str:
        options = (
            f"{key}={value:g}" if type(value) is float else f"{key}={value}"
            for key, value in spec.options.items()
        )
        return f"{spec.weight:g}*{name}" + (f"({', '.join(options)})" if spec.options else "")

    def of_phase(phase: str | None) -> str:
        return " + ".join(spelled(name, spec) for name, spec in specs.items() if spec.phase == phase)

    earlier = dict.fromkeys(spec.phase for spec in specs.values() if spec.phase)
    return "; then ".join([*(f"{phase}: {of_phase(phase)}" for phase in earlier), of_phase(None)])
