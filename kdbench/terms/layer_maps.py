"""Layer maps, which say which of the student's layers learns from which of the teacher's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Literal

from kdbench.errors import UserError, did_you_mean
from kdbench.schema import Integer

MapName = Literal[
    "gcd", "uniform", "full", "top", "bottom", "skip", "below_last", "last", "penultimate", "kept"
]
LayerMap = MapName | Sequence[tuple[Integer, Integer]]
Pairs = list[tuple[int, int]]


@dataclass(frozen=True)
class Alignment:
    """A resolved layer map: student layer `student[i]` is compared with teacher layer `teacher[i]`."""

    student: tuple[int, ...] = ()
    teacher: tuple[int, ...] = ()
    note: str = ""

    def __str__(self) -> str:
        pairs = ", ".join(
            f"{student}<-{teacher}" for student, teacher in zip(self.student, self.teacher, strict=True)
        )
        return f"{pairs} ({self.note})" if self.note else pairs


def _uniform(student: int, teacher: int) -> Pairs:
    """Pairs every student block with evenly spaced teacher blocks that end at the last."""
    return [(block, max(1, int(block * teacher / student + 0.5))) for block in range(1, student + 1)]


def _top(student: int, teacher: int) -> Pairs:
    return [(block, teacher - student + block) for block in range(1, student + 1)]


def _common_divisor(student: int, teacher: int) -> Pairs:
    """Returns CKD's alignment: the embeddings, then both stacks in equally many equal strides."""
    strides = gcd(student, teacher)
    return [(index * student // strides, index * teacher // strides) for index in range(strides + 1)]


_NAMED: dict[str, Callable[[int, int], Pairs]] = {
    "gcd": _common_divisor,
    "uniform": _uniform,
    "full": lambda student, teacher: [(0, 0), *_uniform(student, teacher)],
    "top": _top,
    "bottom": lambda student, teacher: _top(student, student),
    "skip": lambda student, teacher: _uniform(student, teacher)[:-1],
    "below_last": lambda student, teacher: _top(student, teacher)[:-1],
    "last": lambda student, teacher: [(student, teacher)],
    "penultimate": lambda student, teacher: [(student - 1, teacher - 1)],
    "kept": _uniform,  # for a student that is not cut from the teacher
}


def align(layers: LayerMap, student: int, teacher: int, origins: Sequence[int] | None = None) -> Alignment:
    """Resolves a layer map for models with `student` and `teacher` blocks.

    `origins` are the teacher's layers that the student's blocks were cut from, if they were.
    """
    note = ""
    if not isinstance(layers, str):
        pairs = [(student_layer, teacher_layer) for student_layer, teacher_layer in layers]
    elif layers not in _NAMED:
        raise UserError(f"there is no layer map {layers}.{did_you_mean(layers, _NAMED)}")
    elif layers == "kept" and origins:
        pairs = list(enumerate(origins, 1))
    elif layers == "gcd" and gcd(student, teacher) == 1 and student > 1:
        # Two layers have one distance and no angle, so CKD's layer terms would vanish.
        pairs = _NAMED["full"](student, teacher)
        note = f"evenly spaced, because {student} and {teacher} layers have no common divisor"
    else:
        pairs = _NAMED[layers](student, teacher)

    if not pairs:
        raise UserError(f"the layer map {layers} is empty for a student of {student} layers. Try uniform.")
    for student_layer, teacher_layer in pairs:
        if not (0 <= student_layer <= student and 0 <= teacher_layer <= teacher):
            raise UserError(
                f"the layer pair [{student_layer},{teacher_layer}] is out of range. Pairs are "
                f"[student,teacher]: the student has layers 0 to {student} and the teacher 0 to {teacher}, "
                "where 0 is the embedding output."
            )
    return Alignment(tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs), note)
