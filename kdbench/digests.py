"""Content digests, from which run ids and cache keys are made."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any


def digest_values(*values: Any) -> str:
    """Returns the SHA-256 of JSON-like values.

    The order of a dict's keys does not count, and 1 equals 1.0.
    """
    text = json.dumps(_canonical(values), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def digest_file(path: Path) -> str:
    """Returns the SHA-256 of a file's bytes. A process reads an unchanged file once."""
    stat = path.stat()
    return _digest_file(path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def digest_files(paths: Iterable[Path]) -> str:
    """Returns one digest of the files' names and bytes. The folder that they are in does not count."""
    return digest_values({path.name: digest_file(path) for path in paths})


@lru_cache(maxsize=1024)
def _digest_file(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
