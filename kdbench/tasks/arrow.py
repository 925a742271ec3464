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
    """Returns the table stored at `path`.

    If it is absent or damaged, `build` gives its batches of columns.
    """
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
    """Returns the table at `path`, or None unless it is there as it was written."""
    with suppress(OSError, pa.ArrowInvalid):
        if _seal(path, path).exists():
            return _open(path)
    return None


def _seal(path: Path, content: Path) -> Path:
    """Returns the path of the empty file that vouches for a table, named by the digest of `content`.

    Arrow has no checksum, and would read damage as data.
    """
    return path.with_suffix(f".{digest_file(content)[:16]}.whole")


def _publish(temporary: Path, path: Path) -> None:
    """Gives a finished file its name, unless a whole one is there already.

    On NFS, replacing that would kill other nodes' jobs that have mapped it.
    """
    try:
        os.link(temporary, path)
    except OSError:  # it is there by now, or the file system has no links
        if stored_table(path) is None:
            temporary.replace(path)


def _open(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
