"""Finds the rows that a run was scored on, also after its files have moved."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from kdbench.runs.store import Result, RunFolder
from kdbench.tasks.config import DataSpec
from kdbench.tasks.split import Split


def dev_file(spec: DataSpec) -> Path | None:
    """Returns the user's file or folder that holds the dev rows. None for a built-in task or the hub."""
    if not spec.task.tables:
        return None
    path = Path(spec.task.tables[_dev_table(spec)].location.name)
    return path if path.is_absolute() else None


def with_dev_file(spec: DataSpec, path: Path) -> DataSpec:
    """Returns `spec` with its dev rows at `path`.

    It is read as the run read it: with the same columns, encoding and sheet.
    """
    tables, name = spec.task.tables, _dev_table(spec)
    location = tables[name].location.model_copy(update={"name": str(path)})
    moved = tables | {name: tables[name].model_copy(update={"location": location})}
    return spec.model_copy(update={"task": spec.task.model_copy(update={"tables": moved})})


def cached_dev(run: RunFolder, result: Result, cache: Path) -> Split | None:
    """Returns the run's dev rows from the cache, if they are still there.

    Training left them under a name that only their file gives, so their digest finds them.
    """
    rows = parquet.read_table(run.predictions("dev"), columns=["row"])["row"].to_numpy().copy()
    for path in sorted(cache.glob("rows/*.arrow")):
        with suppress(OSError, ValueError, KeyError, pa.ArrowException):
            table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
            if len(table) == len(rows):
                table.validate(full=True)
                split = Split(table, rows, result["complete"]["dev"])
                if split.digest == result["split_digests"]["dev"]:
                    return split
    return None


def _dev_table(spec: DataSpec) -> str:
    return "dev" if "dev" in spec.task.tables else "train"
