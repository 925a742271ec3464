"""What the steps that work on the teacher's weights require of it."""

from kdbench.errors import UserError
from kdbench.models.families import FAMILIES
from kdbench.models.metadata import ModelMetadata
from kdbench.training.teachers.base import TeacherSource
from kdbench.training.teachers.live import LiveTeacher
from kdbench.training.teachers.model import ModelTeacher


def live_model(teacher: TeacherSource | None) -> LiveTeacher:
    """Returns the model behind a teacher, past its cache."""
    assert isinstance(teacher, ModelTeacher), "only for a step that sets `needs_teacher`"
    return teacher.live


def require_one_architecture(student: ModelMetadata, teacher: ModelMetadata, why: str) -> None:
    """Raises UserError unless the student's weights can stand in for the teacher's."""
    architecture = student.architecture
    is_same = architecture is not None and architecture == teacher.architecture
    if not is_same or student.shape.layers > teacher.shape.layers:
        raise UserError(
            f"method.step: {why}, so both need one architecture ({', '.join(FAMILIES)}), width and "
            f"tokenizer, and the student may not be deeper. The teacher is {teacher}, the student "
            f"{student}. Use student=from_teacher."
        )
