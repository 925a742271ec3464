"""A term in its place in an objective, and the features that several of them need of one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from kdbench.features import Features, ModelShape
from kdbench.terms.base import Needs, Term
from kdbench.terms.layer_maps import Alignment, align
from kdbench.training.runner import Reader


@dataclass(frozen=True)
class Part:
    name: str
    term: Term
    weight: float
    phase: str | None
    layers: Alignment
    projected: bool  # it sees the student's states through the objective's projection
    options: dict[str, Any] = field(default_factory=dict)
    stored: list[str] = field(default_factory=list)  # digests of what the term prepared from the teacher
    trains_teacher_side: bool = False  # it has parameters that only the teacher's features pass through


def layers_of(needs: Needs, student: ModelShape, teacher: ModelShape | None) -> Alignment:
    if needs.layers is None:
        return Alignment()
    return align(needs.layers, student.layers, (teacher if teacher and needs.teacher else student).layers)


def is_projected(needs: Needs, student: ModelShape, teacher: ModelShape | None) -> bool:
    return teacher is not None and (
        needs.projection or (needs.equal_widths and student.width != teacher.width)
    )


def read_features(
    reader: Reader, rows: Tensor, wishes: Sequence[tuple[tuple[int, ...], Needs]]
) -> list[Features]:
    """One pass that keeps only what is wished for: each term's layers of this model, and its needs."""
    attention = {layer for layers, needs in wishes if needs.attention for layer in layers}
    activations = reader.read(rows, any(layers for layers, _ in wishes), attention)
    return [activations.features(layers, needs.attention) for layers, needs in wishes]
