"""The one form that every reader gives its rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

# One text or two, and a class id or a score. Rows of a test split have no label.
Row = tuple[tuple[str, ...], float | None]


@dataclass(frozen=True)
class RowSource:
    key: str  # changes whenever the rows may have
    read: Callable[[], Iterator[Row]]


def is_labelled(split: str) -> bool:
    return not split.startswith("test")
