"""A task's splits: read once, then sampled."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.files import write_text
from kdbench.schema import HOLDOUT
from kdbench.tasks.arrow import cached_table, stored_table
from kdbench.tasks.config import DataSpec, TaskConfig
from kdbench.tasks.extra_sets import extra_source
from kdbench.tasks.kinds.base import Predictions, TaskKind
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.tasks.metrics import Array
from kdbench.tasks.readers.files import BUNDLED, file_source
from kdbench.tasks.readers.rows import RowSource
from kdbench.tasks.sampling import Rows, held_out, sample, stratified_dev
from kdbench.tasks.split import ROWS_PER_BATCH, TEACHER_COLUMN, Split
from kdbench.tasks.table.config import TableFile

TUNING = "tuning"  # the split that thresholds are tuned on
_FORMAT = 1  # of the cached tables: raise it when a reader's output changes


@dataclass(frozen=True, eq=False)
class TaskData:
    """The splits that a run trains on and is scored on."""

    task: TaskConfig
    train: Split
    scored: dict[str, Split]  # `dev` first
    tuning: Split | None = field(default=None, kw_only=True)  # held out of `train`, and never scored

    @cached_property
    def kind(self) -> TaskKind:
        return kind_of(self.task)

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, **self.scored} | ({TUNING: self.tuning} if self.tuning else {})

    def kind_for(self, logits_of: Callable[[str], Array]) -> TaskKind:
        """Returns the kind as it decodes one model's logits. `logits_of` gives a split's, by name."""
        if self.task.thresholds != "tuned":
            return self.kind
        name = TUNING if self.tuning else HOLDOUT
        return self.kind.tuned(self.splits[name], logits_of(name))

    @property
    def dev_splits(self) -> list[str]:
        """The scored splits that training may look at."""
        return [HOLDOUT] if self.task.holdout else [name for name in self.scored if name.startswith("dev")]

    @property
    def completeness(self) -> dict[str, bool]:
        """Whether each split that could be an official one is whole."""
        own = (HOLDOUT, *self.task.extra)
        return {name: split.complete for name, split in self.splits.items() if name not in own}

    @cached_property
    def digest(self) -> str:
        return digest_values({name: split.digest for name, split in self.splits.items()})

    def labelled_by(self, teacher: Mapping[str, Predictions]) -> Self:
        """Returns the data with the teacher's answers as the labels of the scored splits that have none."""
        lacking = (name for name in self.scored if not self.task.has_labels(name))
        filled = {
            name: self.kind.labelled_by(self.scored[name], teacher[name]["prediction"]) for name in lacking
        }
        return replace(self, scored=self.scored | filled) if filled else self


def load_task(spec: DataSpec, cache_dir: Path, is_planned: bool = False) -> TaskData:
    """Loads the training split and the scored splits.

    With `is_planned`, the hub's rows are those that planning stored, so a job asks the hub nothing.
    """
    train = load_split(spec, "train", cache_dir, is_planned)
    scored = {name: load_split(spec, name, cache_dir, is_planned) for name in spec.task.scored_splits}
    tuning = load_split(spec, TUNING, cache_dir, is_planned) if spec.task.holds_out_tuning_rows else None
    return TaskData(spec.task, train, scored, tuning=tuning)


def load_split(spec: DataSpec, name: str, cache_dir: Path, is_planned: bool = False) -> Split:
    """Loads one split, sampled down to `max_train` or `max_eval` rows."""
    stored, rows, complete = _whole_split(spec, name, cache_dir, is_planned)
    chosen = sample(rows, spec.max_train if name == "train" else spec.max_eval)
    return Split(stored.take(chosen), chosen, complete and len(chosen) == len(rows))


def load_unlabeled(
    spec: DataSpec, file: TableFile | None, cache_dir: Path, is_planned: bool = False
) -> Split:
    """Loads the unlabelled rows: those of `file`, or else the training rows that `max_train` leaves out."""
    if file is not None:
        table = _table(
            spec.task, file, spec.task.labels if file.teacher else None, cache_dir, is_planned
        ).table
        return Split(table, np.arange(len(table)))
    stored, rows, _ = _whole_split(spec, "train", cache_dir, is_planned)
    rest = np.setdiff1d(rows, sample(rows, spec.max_train))
    if not len(rest):
        raise UserError(
            f"task.unlabeled=rest takes the rows that max_train leaves out, but it leaves out none of the "
            f"{len(rows):,}. Set a lower max_train, or name a file of texts."
        )
    table = stored.take(rest)
    for index, column in enumerate(table.schema):
        if column.name not in (*kind_of(spec.task).input_columns, TEACHER_COLUMN):
            table = table.set_column(index, column, pa.nulls(len(table), column.type))
    return Split(table, rest)


@dataclass(frozen=True)
class _CachedTable:
    table: pa.Table
    path: Path

    def take(self, rows: Rows) -> pa.Table:
        """Returns a table of the sorted `rows`.

        They go through a file, so that memory does not grow with them.
        """
        if len(rows) == len(self.table):
            return self.table

        def batches() -> Iterator[dict[str, Any]]:
            start = 0
            for batch in self.table.to_batches():
                first, last = np.searchsorted(rows, [start, start + len(batch)])
                taken = batch.take(rows[first:last] - start)
                yield dict(zip(taken.schema.names, taken.columns, strict=True))
                start += len(batch)

        name = f"{self.path.stem}-{hashlib.sha256(rows.tobytes()).hexdigest()[:16]}"
        return cached_table(self.path.with_stem(name), self.table.schema, batches)


def _whole_split(
    spec: DataSpec, name: str, cache_dir: Path, is_planned: bool
) -> tuple[_CachedTable, Rows, bool]:
    """Returns the table that holds a split, the split's rows in it, and whether that table is complete."""
    task = spec.task
    is_carved = name in ("train", "dev", HOLDOUT, TUNING) and "dev" not in task.stored_splits
    origin = "train" if is_carved or name in (HOLDOUT, TUNING) else name
    stored = _stored_split(spec, origin, cache_dir, is_planned)
    rows = np.arange(len(stored.table))
    by_class = task.labels is not None and task.has_labels("train")
    if is_carved:
        is_dev = stratified_dev(stored.table["label"].to_numpy(), task.dev_share, by_class)
        if is_dev.all() or not is_dev.any():
            raise UserError(
                f"task.train has too few rows ({len(rows)}) to set some aside as dev. "
                "Add rows, or name task.dev."
            )
        rows = rows[is_dev == (name == "dev")]
    if task.holdout and name in ("train", HOLDOUT):
        labels, groups = stored.table["label"].to_numpy()[rows], _last_texts(stored.table)[rows]
        is_held_out = held_out(labels, groups, task.holdout, by_class)
        if is_held_out.all() or not is_held_out.any():
            raise UserError(
                f"task.holdout: {task.name} has too few training rows ({len(rows)}) to hold that share out. "
                "Add rows, or leave it out."
            )
        return stored, rows[is_held_out == (name == HOLDOUT)], False
    if task.holds_out_tuning_rows and name in ("train", TUNING):
        is_held_out = stratified_dev(np.zeros(len(rows), np.float32), task.dev_share, has_classes=False)
        if is_held_out.all():
            raise UserError(
                f"task.train has too few rows ({len(rows)}) to hold some out for task.thresholds=tuned. "
                "Add rows, or give the thresholds."
            )
        rows = rows[is_held_out == (name == TUNING)]
    return stored, rows, len(stored.table) == task.official_rows.get(origin)


def _last_texts(table: pa.Table) -> Rows:
    """Returns a checksum of each row's last text, which its duplicates share, as do a passage's questions."""
    batches = (batch["texts"].to_pylist() for batch in table.select(["texts"]).to_batches(ROWS_PER_BATCH))
    return np.fromiter((zlib.crc32(texts[-1].encode()) for batch in batches for texts in batch), np.int64)


def _read(task: TaskConfig, source: RowSource, cache_dir: Path) -> _CachedTable:
    has_teacher = any(file.teacher for file in task.tables.values())
    schema = pa.schema(
        kind_of(task).row_columns | ({TEACHER_COLUMN: pa.list_(pa.float32())} if has_teacher else {})
    )

    def batches() -> Iterator[dict[str, Any]]:
        rows = source.read()
        while batch := list(islice(rows, ROWS_PER_BATCH)):
            given = dict(zip(schema.names, zip(*batch, strict=True), strict=False))
            yield {name: given.get(name, [None] * len(batch)) for name in schema.names}

    path = cache_dir / "rows" / f"{digest_values(_FORMAT, source.key, schema.names)[:32]}.arrow"
    return _CachedTable(cached_table(path, schema, batches), path)


def _stored_split(spec: DataSpec, split: str, cache_dir: Path, is_planned: bool) -> _CachedTable:
    task, hub = spec.task, spec.task.hub
    if split in task.extra:
        return _read(task, extra_source(task, split, cache_dir), cache_dir)
    if task.tables:
        return _table(task, task.tables[split], task.labels, cache_dir, is_planned)
    if task.files and (root := BUNDLED if task.files.bundled else spec.data_dir):
        return _read(task, file_source(task, task.files, root, split, kind_of(task).read_file), cache_dir)
    if hub is None:
        raise UserError(f"data_dir: {task.name} is not on the hub. Name the folder that holds its files.")

    def ask() -> RowSource:
        from kdbench.tasks.readers.hub import hub_source  # `datasets` takes a second to import

        return hub_source(task, hub, split, cache_dir, kind_of(task).read_hub)

    return _from_hub(task, split, ask, cache_dir, is_planned)


def _table(
    task: TaskConfig, file: TableFile, classes: tuple[str, ...] | None, cache_dir: Path, is_planned: bool
) -> _CachedTable:
    source = partial(kind_of(task).read_table, file, classes, cache_dir)
    if file.location.split is None:
        return _read(task, source(), cache_dir)
    return _from_hub(task, [file.model_dump(mode="json"), classes], source, cache_dir, is_planned)


def _from_hub(
    task: TaskConfig, request: Any, ask: Callable[[], RowSource], cache_dir: Path, is_planned: bool
) -> _CachedTable:
    """Returns the table of a request to the hub, and notes which it was, for planned jobs to reuse.

    The hub limits an address's calls, and jobs share one address.
    """
    note = cache_dir / "rows" / f"{digest_values(_FORMAT, task.model_dump(mode='json'), request)[:32]}.latest"
    with suppress(OSError, ValueError):
        path = note.with_name(note.read_text(encoding="utf-8"))
        if is_planned and (table := stored_table(path)) is not None:
            return _CachedTable(table, path)
    stored = _read(task, ask(), cache_dir)
    with suppress(OSError):
        write_text(note, stored.path.name)
    return stored
