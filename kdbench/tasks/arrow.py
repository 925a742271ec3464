"""Arrow tables that are built once, in bounded memory, and then mapped from disk."""

import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from kdbench.digests import digest_file
from kdbench.files import flush_to_disk


def cached_table(path: Path, schema: pa.Schema, build: Callable[[], Iterable[dict[str, Any]]]) -> pa.Table:
    """`build` gives batches of columns. It is called if the file is absent or damaged."""
    if (table := stored_table(path)) is not None:
        return table
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with pa.ipc.new_file(str(temporary), schema) as writer:
            for columns in build():
                writer.write_batch(pa.record_batch(columns, schema=schema))
        flush_to_disk(temporary)
        _seal(path, temporary).touch()
        _publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    return _open(path)


def stored_table(path: Path) -> pa.Table | None:
    """None unless it is there as it was written."""
    with suppress(OSError, pa.ArrowInvalid):
        if _seal(path, path).exists():
            return _open(path)
    return None


def _seal(path: Path, content: Path) -> Path:
    """An empty file named by the table's digest. Arrow has no checksum, and would read damage as data."""
    return path.with_suffix(f".{digest_file(content)[:16]}.whole")


def _publish(temporary: Path, path: Path) -> None:
    """The first whole file stays. On NFS, replacing it would kill other nodes' jobs that have mapped it."""
    try:
        os.link(temporary, path)
    except OSError:  # it is there by now, or the file system has no links
        if stored_table(path) is None:
            temporary.replace(path)


def _open(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
