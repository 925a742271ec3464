"""One summary of a whole training set, in one file: the examples end to end, then a checksum of each.

A checksum covers the entry's key and the example's number too, so no other content can pass for it.
"""

import errno
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray

from kdbench.training.teachers.cache.layout import Layout, Unpadded

_CHECKSUM_BYTES = 4
_SECONDS_TO_APPEAR = 70


class DamagedError(Exception):
    """A cache file cannot be read, or an example in it fails its checksum."""

    pass


class CacheEntry:
    """The file that holds one summary of every training example."""

    def __init__(self, folder: Path, key: str, layout: Layout, lengths: NDArray[np.int64]) -> None:
        self.key, self.layout, self.lengths = key, layout, lengths
        self.path, self._unfinished = folder / f"{key}.bin", folder / f"{key}.part"
        self._starts = np.concatenate([[0], layout.sizes(lengths).cumsum()])
        self.size = int(self._starts[-1]) + _CHECKSUM_BYTES * len(lengths)
        self._file: BinaryIO | None = None
        self._checksums = b""  # of all examples, once it is open

    def open(self) -> bool:
        """Opens the file for reading. Returns whether it is there, whole."""
        self.close()
        with suppress(OSError):
            self._file = self.path.open("rb", buffering=0)
            if os.fstat(self._file.fileno()).st_size == self.size:
                self._checksums = self._read(self._checksum_at(0), self.size)
                with suppress(OSError):
                    os.utime(self.path)
                return True
        self.close()
        return False

    def open_from_afar(self) -> bool:
        """Opens a file that another process has just finished, which NFS may show late on other machines."""
        deadline = time.monotonic() + _SECONDS_TO_APPEAR
        while not self.open():
            if time.monotonic() > deadline:
                return False
            with suppress(OSError):
                list(self.path.parent.iterdir())  # makes NFS look again
            time.sleep(0.2)
        return True

    def read(self, rows: list[int], device: torch.device) -> Unpadded:
        """Reads those examples into the host's memory, ready for a copy to the device.

        Any thread may call it.

        The file is not mapped: a read lets other threads run, and where a network file system has lost the
        file it raises an error in place of killing the process.
        """
        assert self._file is not None
        batch = self.layout.allocate(self.lengths[rows], device)
        for row, buffers in zip(rows, batch.examples, strict=True):
            try:
                size = os.preadv(self._file.fileno(), buffers, self._starts[row])
            except OSError as error:
                raise DamagedError(self.path) from error
            stored = self._checksums[_CHECKSUM_BYTES * row : _CHECKSUM_BYTES * (row + 1)]
            if size < sum(map(len, buffers)) or stored != self._checksum(row, *buffers):
                raise DamagedError(self.path)
        return batch

    def begin(self) -> None:
        """Opens it for filling, with whatever an earlier attempt, or a damaged file, still has right."""
        self.close()
        if self.path.exists() and not self._unfinished.exists():
            self.path.rename(self._unfinished)
        self._unfinished.touch()
        self._file = self._unfinished.open("rb+", buffering=0)
        self._file.truncate(self.size)

    def has(self, rows: range) -> bool:
        """Whether the file that is being filled already holds those examples, undamaged."""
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
        """Gives the filled file its final name."""
        assert self._file is not None
        os.fsync(self._file.fileno())
        self._unfinished.rename(self.path)

    def abandon(self) -> None:
        """Removes the unfinished file and its description."""
        self.close()
        for path in (self._unfinished, self.path.with_suffix(".json")):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _read(self, start: int, end: int) -> bytes:
        assert self._file is not None
        return os.pread(self._file.fileno(), end - start, start)

    def _checksum_at(self, row: int) -> int:
        return int(self._starts[-1]) + _CHECKSUM_BYTES * row

    def _checksum(self, row: int, *pieces: bytes | memoryview) -> bytes:
        checksum = zlib.crc32(f"{self.key} {row}".encode())
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
        return checksum.to_bytes(_CHECKSUM_BYTES)
