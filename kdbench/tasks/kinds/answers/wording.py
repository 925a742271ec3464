"""Classes as the messages about a model's outputs name them."""

from collections.abc import Sequence

from kdbench.errors import UserError
from kdbench.tasks.kinds.answers.base import Refusal

_CLASSES_NAMED = 12


def listed(names: Sequence[str]) -> str:
    """Returns the first few names, quoted, for a message."""
    more = ", ..." * (len(names) > _CLASSES_NAMED)
    return ", ".join(repr(name[:40]) for name in names[:_CLASSES_NAMED]) + more


def ids_note(ids: Sequence[int], classes: tuple[str, ...]) -> str:
    readings = ", ".join(f"{index} as {classes[index]!r}" for index in ids[:_CLASSES_NAMED])
    more = ", ..." * (len(ids) > _CLASSES_NAMED)
    return f"Whole numbers among the labels are read as output indices: {readings}{more}."


def untrained(refusal: Refusal, evidence: str) -> UserError:
    return refusal(f"has no trained head for classes or scores ({evidence}). Name a fine-tuned model.")
