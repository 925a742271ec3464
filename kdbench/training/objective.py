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
from kdbench.terms.weighted import Part, is_projected, layers_of, read_features
from kdbench.training.backend.devices import reseed
from kdbench.training.runner import Reader
from kdbench.training.teachers.live import LiveTeacher, SummarySource, TeacherView

_CPU = torch.device("cpu")


class Objective(nn.Module):
    """Its parameters are those that the terms own, and the projection that they share."""

    def __init__(
        self, specs: Mapping[str, TermSpec], context: Context, teacher: LiveTeacher | None, seed: int
    ) -> None:
        super().__init__()
        self.parts: list[Part] = []
        # By name, so that the order in a YAML file, which is not in the id, cannot change a sum's rounding.
        for name, spec in sorted(specs.items()):
            reseed(_CPU, seed, "term", name)
            term = spec.build()
            shapes = (term.needs, context.student, context.teacher)
            part = Part(
                name, term, spec.weight, spec.phase, layers_of(*shapes), is_projected(*shapes), spec.options
            )
            term.prepare(replace(context, view=TeacherView(teacher, part) if teacher else None))
            self.parts.append(part)
            self.add_module(f"term_{name}", term)
        if context.teacher and any(part.projected for part in self.parts):
            reseed(_CPU, seed, "projection")
            self.projection = nn.Linear(context.student.width, context.teacher.width)

    def forward(
        self,
        student: Reader,
        teacher: SummarySource | None,
        batch: Batch,
        phase: str | None = None,
        watch: bool = False,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and each term's value before its weight. `watch` adds the terms of weight 0."""
        parts = [part for part in self.parts if part.phase == phase]
        weighted = [part for part in parts if part.weight]
        values = self._values(weighted, student, teacher, batch)
        loss = torch.stack([part.weight * values[part.name] for part in weighted]).sum()
        # Afterwards and in passes of their own, so that they cannot shift a draw or a rounding of the others.
        if watched := [part for part in parts if watch and not part.weight]:
            with torch.no_grad():
                values |= self._values(watched, student, teacher, batch)
        return loss, {name: value.detach() for name, value in values.items()}

    def _values(
        self, parts: list[Part], student: Reader, teacher: SummarySource | None, batch: Batch
    ) -> dict[str, Tensor]:
        taught = [part for part in parts if part.term.needs.teacher]
        summaries = teacher.summaries(taught, batch) if taught and teacher else {}
        wishes = [(part.layers.student, part.term.needs) for part in parts]
        values = {}
        for part, features in zip(parts, read_features(student, batch.rows, wishes), strict=True):
            with gradients_to_teacher() if part.trains_teacher_side else nullcontext():
                value = part.term(
                    self._project(features) if part.projected else features, summaries.get(part.name), batch
                )
            if not isinstance(value, Tensor) or value.ndim:
                raise UserError(f"the term {part.name} must return a scalar tensor. Take a mean or a sum.")
            values[part.name] = value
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
