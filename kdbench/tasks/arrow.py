"""Arrow tables that are built once, in bounded memory, and then mapped from disk."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from kdbench.files import atomic


def cached_table(path: Path, schema: pa.Schema, build: Callable[[], Iterable[dict[str, Any]]]) -> pa.Table:
    """`build` gives batches of columns. It is called if the file is absent or damaged."""
    with suppress(OSError, pa.ArrowInvalid):
        return _open(path)
    with atomic(path) as temporary, pa.ipc.new_file(str(temporary), schema) as writer:
        for columns in build():
            writer.write_batch(pa.record_batch(columns, schema=schema))
    return _open(path)


def _open(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
