"""A task's splits: read once, sampled, and named by their content."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from numpy.typing import NDArray

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.tasks.arrow import cached_table
from kdbench.tasks.config import DataSpec, TaskConfig
from kdbench.tasks.hub import hub_source
from kdbench.tasks.rows import RowSource
from kdbench.tasks.tsv import BUNDLED, tsv_source

_FORMAT = 1  # of the cached tables: raise it when a reader's output changes
_ROWS_PER_BATCH = 4096
# Scores are float32, as on the hub, so that both sources give one digest.
_SCHEMA = pa.schema({"texts": pa.list_(pa.string()), "label": pa.float32()})


@dataclass(frozen=True)
class Split:
    examples: Dataset  # `texts` (one or two) and `label`
    rows: NDArray[np.int64]  # each example's position in its file, from 0
    complete: bool  # it has as many rows as the official split

    def __len__(self) -> int:
        return len(self.rows)

    def text_batches(self) -> Iterator[list[list[str]]]:
        return (batch["texts"] for batch in self.examples.iter(_ROWS_PER_BATCH))

    @cached_property
    def labels(self) -> NDArray[np.float32]:
        """Scores or class ids; NaN in a test split."""
        return np.array(self.examples.data["label"].to_numpy(), dtype=np.float32)

    @cached_property
    def digest(self) -> str:
        """Of the rows as parsed: where they came from, and how that file was saved, do not count."""
        content = hashlib.sha256(self.labels.astype("<f4").tobytes())
        for batch in self.text_batches():
            content.update("".join(map(json.dumps, batch)).encode())
        return content.hexdigest()


@dataclass(frozen=True)
class TaskData:
    task: TaskConfig
    train: Split
    scored: dict[str, Split]  # `dev` first

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, **self.scored}

    @cached_property
    def digest(self) -> str:
        return digest_values({name: split.digest for name, split in self.splits.items()})


def load_task(spec: DataSpec, cache_dir: Path) -> TaskData:
    train = load_split(spec, "train", cache_dir)
    scored = {name: load_split(spec, name, cache_dir) for name in spec.task.scored_splits}
    return TaskData(spec.task, train, scored)


def load_split(spec: DataSpec, name: str, cache_dir: Path) -> Split:
    source = _source(spec, name, cache_dir)
    key = digest_values(_FORMAT, source.key)[:32]
    table = cached_table(cache_dir / "rows" / f"{key}.arrow", _SCHEMA, lambda: _batches(source))
    rows = np.arange(len(table))
    limit = spec.max_train if name == "train" else spec.max_eval
    if limit is not None and limit < len(table):
        # NumPy never changes RandomState's stream, so every release draws the same sample.
        rows = np.sort(np.random.RandomState(0).permutation(len(table))[:limit])
        table = table.take(rows)
    examples = Dataset(table, fingerprint=f"{key}-{len(rows)}")
    return Split(examples, rows, complete=len(rows) == spec.task.official_rows.get(name))


def _source(spec: DataSpec, split: str, cache_dir: Path) -> RowSource:
    task = spec.task
    if task.files.bundled:
        return tsv_source(task, BUNDLED, split)
    if spec.data_dir is not None:
        return tsv_source(task, spec.data_dir, split)
    if task.hub is None:
        raise UserError(f"data_dir: {task.name} is not on the hub. Name the folder that holds its files.")
    return hub_source(task, task.hub, split, cache_dir)


def _batches(source: RowSource) -> Iterator[dict[str, Any]]:
    rows = source.read()
    while batch := list(islice(rows, _ROWS_PER_BATCH)):
        yield {"texts": [texts for texts, _ in batch], "label": [label for _, label in batch]}
