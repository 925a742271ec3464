"""One summary of a whole training set, in one file: the examples end to end, then a checksum of each.

A checksum covers the entry's key and the example's number too, so no other content can pass for it.
"""

import errno
import fcntl
import mmap
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from kdbench.training.cache.layout import Layout

_CHECKSUM_BYTES = 4


class DamagedError(Exception):
    pass


class Entry:
    def __init__(self, folder: Path, key: str, layout: Layout, lengths: NDArray[np.int64]) -> None:
        self.key, self.layout, self.lengths = key, layout, lengths
        self.path, self._unfinished = folder / f"{key}.bin", folder / f"{key}.part"
        self._starts = np.concatenate([[0], layout.sizes(lengths).cumsum()])
        self.size = int(self._starts[-1]) + _CHECKSUM_BYTES * len(lengths)
        self._file: BinaryIO | None = None
        self._map: mmap.mmap | None = None

    def open(self) -> bool:
        """Gives whether it is there, whole. While it is open, nothing removes it to make room."""
        self.close()
        with suppress(OSError):
            file = self._hold(self.path.open("rb"))
            if os.fstat(file.fileno()).st_size == self.size:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                with suppress(OSError):
                    os.utime(self.path)
                return True
        self.close()
        return False

    def read(self, rows: list[int]) -> Any:
        assert self._map is not None
        examples = [bytearray(self._map[self._starts[row] : self._starts[row + 1]]) for row in rows]
        stored = [self._map[self._checksum_at(row) : self._checksum_at(row + 1)] for row in rows]
        self._map.madvise(mmap.MADV_DONTNEED)  # the pages stay in the system's cache, but not in our memory
        if stored != list(map(self._checksum, rows, examples)):
            raise DamagedError(self.path)
        return self.layout.from_bytes(examples, self.lengths[rows].tolist())

    def begin(self) -> None:
        """Opens it for filling, with whatever an earlier attempt, or a damaged file, still has right."""
        self.close()
        if self.path.exists() and not self._unfinished.exists():
            self.path.rename(self._unfinished)
        self._unfinished.touch()
        self._hold(self._unfinished.open("rb+", buffering=0)).truncate(self.size)

    def has(self, rows: range) -> bool:
        stored = self._read(self._checksum_at(rows.start), self._checksum_at(rows.stop))
        contents = (self._read(self._starts[row], self._starts[row + 1]) for row in rows)
        return any(stored) and stored == b"".join(map(self._checksum, rows, contents))

    def write(self, rows: range, examples: list[bytes]) -> None:
        assert self._file is not None
        checksums = b"".join(map(self._checksum, rows, examples))
        for at, content in (
            (self._starts[rows.start], b"".join(examples)),
            (self._checksum_at(rows.start), checksums),
        ):
            if os.pwrite(self._file.fileno(), content, at) < len(content):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def finish(self) -> None:
        assert self._file is not None
        os.fsync(self._file.fileno())
        self._unfinished.rename(self.path)

    def abandon(self) -> None:
        self.close()
        for path in (self._unfinished, self.path.with_suffix(".json")):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        for resource in (self._map, self._file):
            if resource is not None:
                resource.close()
        self._map = self._file = None

    def _hold(self, file: BinaryIO) -> BinaryIO:
        self._file = file
        fcntl.flock(file, fcntl.LOCK_SH)
        return file

    def _read(self, start: int, end: int) -> bytes:
        assert self._file is not None
        return os.pread(self._file.fileno(), end - start, start)

    def _checksum_at(self, row: int) -> int:
        return int(self._starts[-1]) + _CHECKSUM_BYTES * row

    def _checksum(self, row: int, content: bytes | bytearray) -> bytes:
        return zlib.crc32(content, zlib.crc32(f"{self.key} {row}".encode())).to_bytes(_CHECKSUM_BYTES)
