"""Where the config files are, and writing files so that a crash never leaves half of one."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_CHECKSUM_BYTES = 32
_PACKAGE = Path(__file__).resolve().parent
# A wheel holds the folder inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        flush_to_disk(temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)  # for messages: a failed write names no file
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_checked(path: Path, content: bytes) -> None:
    """Writes `content` with a checksum at the end, for a cached file whose format has none."""
    write_bytes(path, content + _checksum(path, content))


def read_checked(path: Path) -> bytes | None:
    """Returns what `write_checked` wrote there. None if the file is absent or damaged."""
    with suppress(OSError):
        stored = path.read_bytes()
        content = stored[:-_CHECKSUM_BYTES]
        if stored[-_CHECKSUM_BYTES:] == _checksum(path, content):
            return content
    return None


def _checksum(path: Path, content: bytes) -> bytes:
    """Returns the SHA-256 of the name and the content, so that no other cached file can pass for this one."""
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(content)
    return checksum.digest()


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
