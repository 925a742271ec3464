"""A split's rows, mapped from disk and named by their content."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

ROWS_PER_BATCH = 4096
TEACHER_COLUMN = "teacher"


@dataclass(frozen=True)
class Split:
    """The examples of one split, as an Arrow table."""

    table: pa.Table  # with the columns of `readers/rows.py`
    rows: NDArray[np.int64]  # each example's position in its file, from 0
    complete: bool = False  # it has as many rows as the official split
    teacher_answers: NDArray[np.float32] | None = None  # [rows]: they stand in for the labels that it lacks
    teacher_lists: list[list[Any]] | None = None  # the same, where an answer is a list

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, *columns: str) -> Iterator[dict[str, list[Any]]]:
        """Yields batches of the named columns, or of all columns, as Python lists."""
        table = self.table.select(columns) if columns else self.table
        return (batch.to_pydict() for batch in table.to_batches(ROWS_PER_BATCH) if len(batch))

    def values(self, column: str) -> Iterator[Any]:
        return (value for batch in self.batches(column) for value in batch[column])

    @cached_property
    def labels(self) -> NDArray[np.float32]:
        """The scores or class ids, [rows]; NaN in rows without a label."""
        return self._own_labels if self.teacher_answers is None else self.teacher_answers

    @property
    def _own_labels(self) -> NDArray[np.float32]:
        return np.array(self.table["label"].to_numpy(), dtype=np.float32)

    @cached_property
    def teacher_logits(self) -> NDArray[np.float32]:
        """The logits [rows, C] that the rows carry under `teacher=table`."""
        chunks = [chunk.flatten().to_numpy() for chunk in self.table[TEACHER_COLUMN].chunks]
        return np.concatenate(chunks, dtype=np.float32).reshape(len(self), -1)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the rows as parsed.

        Where they came from, how that file was saved, and their ids do not count.
        """
        content = hashlib.sha256(self._own_labels.astype("<f4").tobytes())
        for column in (name for name in self.table.column_names if name not in ("label", "id")):
            for batch in self.batches(column):
                content.update("".join(map(json.dumps, batch[column])).encode())
        return content.hexdigest()


def joined(*splits: Split) -> Split:
    """Concatenates splits, without copying any row."""
    table = pa.concat_tables(split.table for split in splits)
    return Split(table, np.arange(len(table)), splits[0].complete)


def shared_rows(large: Split, small: Split) -> int:
    """Counts the rows of `small` whose texts are in `large` too, letter case and spaces aside."""

    def hashes(batch: dict[str, list[Any]]) -> NDArray[np.int64]:
        plain = (tuple(" ".join(text.casefold().split()) for text in texts) for texts in batch["texts"])
        return np.fromiter(map(hash, plain), np.int64)

    large_hashes, small_hashes = (
        np.concatenate([*map(hashes, split.batches("texts"))]) for split in (large, small)
    )
    return int(np.isin(small_hashes, large_hashes).sum())
