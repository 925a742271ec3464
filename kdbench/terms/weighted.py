"""A term as a member of an objective: with its name, its weight, and the layers that it compares."""

from dataclasses import dataclass, field
from typing import Any

from kdbench.features import ModelShape
from kdbench.terms.base import Needs, Term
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
