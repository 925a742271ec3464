"""A term as a member of an objective: with its name, its weight, and the layers that it compares."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from kdbench.features import ModelShape
from kdbench.terms.base import Needs, Term
from kdbench.terms.catalog import is_foreign
from kdbench.terms.layer_maps import Alignment, align
from kdbench.terms.weight_schedules import WeightSchedule


@dataclass(frozen=True)
class WeightedTerm:
    """One summand of an objective. `module` computes its value."""

    name: str
    module: Term
    weight: float
    phase: str | None
    layers: Alignment
    projected: bool  # it sees the student's states through the objective's projection
    options: dict[str, Any] = field(default_factory=dict)
    stored: list[str] = field(default_factory=list)  # digests of what the term prepared from the teacher
    trains_teacher_side: bool = False  # it has parameters that only the teacher's features pass through
    schedule: WeightSchedule | None = None

    @property
    def needs(self) -> Needs:
        return self.module.needs

    def weight_at(self, progress: float) -> float:
        """Returns its weight when that share of its phase is done."""
        return self.weight * self.schedule(progress) if self.schedule else self.weight

    @cached_property
    def is_mean(self) -> bool:
        """Whether each of several ranks computes it on its own examples. Logits are cheap to gather."""
        # A user's subclass may have changed the loss that inherited weights are of.
        is_declared = "example_weights" in vars(type(self.module)) or not is_foreign(self.module)
        may_be = is_declared and bool(self.layers.student) and not self.needs.couples_examples
        return may_be and self.module.example_weights(torch.ones(1, dtype=torch.long)) is not None


# Stands for any term on the logits, with which it shares its cache entry.
ON_LOGITS = WeightedTerm("logits", Term(), weight=1, phase=None, layers=Alignment(), projected=False)


def layers_of(needs: Needs, student: ModelShape, teacher: ModelShape | None) -> Alignment:
    """Returns the pairs of student and teacher layers that a term with these needs compares."""
    if needs.layers is None:
        return Alignment()
    if teacher and needs.teacher:
        return align(needs.layers, student.layers, teacher.layers, student.origins)
    return align(needs.layers, student.layers, student.layers)


def is_projected(needs: Needs, student: ModelShape, teacher: ModelShape | None) -> bool:
    """Whether the term sees the student's states through a trained projection to the teacher's width."""
    return teacher is not None and (
        needs.projection or (needs.equal_widths and student.width != teacher.width)
    )
