"""Reads the files that `task.extra` adds to a built-in task: in the task's own layout, or as any table."""

from collections.abc import Iterator
from pathlib import Path

from kdbench.console import log
from kdbench.digests import digest_file, digest_values
from kdbench.errors import UserError
from kdbench.tasks.config import FileLayout, TaskConfig
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.tasks.readers.rows import Row, RowSource
from kdbench.tasks.table.columns import ColumnHints
from kdbench.tasks.table.config import Columns, ReadOptions, TableFile
from kdbench.tasks.table.formats import locate_table
from kdbench.tasks.table.rows import ClassIds, scan_table


def extra_source(task: TaskConfig, name: str, cache_dir: Path) -> RowSource:
    """Returns the source of the rows of the set `name`."""
    key, path, kind = f"task.extra.{name}", Path(task.extra[name] or ""), kind_of(task)
    if not path.is_file():
        raise UserError(f"{key}: there is no file {path}. Name a file of labelled rows.")
    layout = task.files or FileLayout(folder="", text=task.text_columns, splits={})

    def read() -> Iterator[Row]:
        return kind.read_extra(layout, path, lambda: _table_rows(task, layout, path, key, cache_dir))

    return RowSource(digest_values("extra", digest_file(path), layout.model_dump(), task.reading_keys), read)


def _table_rows(task: TaskConfig, layout: FileLayout, path: Path, key: str, cache_dir: Path) -> Iterator[Row]:
    """Returns the rows of a table whose labels are the classes' names, or the task's spellings of them."""
    location = locate_table(str(path), key, ReadOptions())
    scan = scan_table(location, ColumnHints(like=Columns(text=layout.text, label=layout.label)), cache_dir)
    for warning in scan.warnings():
        log.warning(warning)
    classes = task.labels
    if classes and None in map(ClassIds(classes).get, scan.tally.counts):
        spelt = ClassIds(layout.spellings or classes)
        for cell, number in scan.tally.first_seen.items():
            if spelt.get(cell) is None and ClassIds(classes).get(cell) is None:
                raise UserError(
                    f"{scan.place} {number}: {cell[:40]!r} is no class of {task.name}. "
                    f"Write one of {', '.join(classes)}."
                )
        classes = layout.spellings
    decimal = "." if classes else scan.tally.decimal_mark(scan.place, None)
    file = TableFile(location=location, columns=scan.columns, decimal=decimal, totals=tuple(scan.totals))
    return kind_of(task).read_table(file, classes, cache_dir).read()
