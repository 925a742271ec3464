"""The one form that every reader gives its rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

# One text or two, and a class id or a score; None in a row without a label.
# A labelled question has the label 0, then its id and its answers.
# Under `teacher=table`, the teacher's logits follow the label.
Row = (
    tuple[tuple[str, ...], float | None]
    | tuple[tuple[str, ...], float | None, list[float]]
    | tuple[tuple[str, ...], float, str, list[dict[str, Any]]]
)

# Scores are float32, as on the hub, so that both sources give one digest.
COLUMNS = {"texts": pa.list_(pa.string()), "label": pa.float32()}
SPAN_COLUMNS = {"id": pa.string(), "answers": pa.list_(pa.struct({"start": pa.int64(), "text": pa.string()}))}


@dataclass(frozen=True)
class RowSource:
    """A function that reads rows, with the key under which they are cached."""

    key: str  # changes whenever the rows may have
    read: Callable[[], Iterator[Row]]
