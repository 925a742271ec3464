"""Reads the next step's summaries in a thread, while the host issues this step's operators to a GPU."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from kdbench.training.backend.devices import make_current
from kdbench.training.teachers.cache.entry import CacheEntry
from kdbench.training.teachers.cache.layout import Unpadded

_Reads = dict[tuple[CacheEntry, tuple[int, ...]], Future[Unpadded]]  # by entry and rows


class Prefetcher:
    """Reads cache entries ahead in a thread. It holds this step's reads and the next one's at most."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._thread: ThreadPoolExecutor | None = None
        self._current: _Reads = {}
        self._next: _Reads = {}

    def request(self, reads: Iterable[tuple[CacheEntry, list[int]]]) -> None:
        """Starts one step's reads."""
        if self._thread is None:
            self._thread = ThreadPoolExecutor(1, "kdbench-prefetch", make_current, (self._device,))
        started = {
            (entry, tuple(rows)): self._thread.submit(entry.read, rows, self._device) for entry, rows in reads
        }
        self._current, self._next = self._next, started

    def read(self, entry: CacheEntry, rows: list[int]) -> Unpadded:
        """Returns what `CacheEntry.read` does, errors included. What was not requested is read now."""
        key = (entry, tuple(rows))
        started = self._current.pop(key, None) or self._next.pop(key, None)
        return started.result() if started else entry.read(rows, self._device)

    def stop(self) -> None:
        """Drops all reads, so that the entries may be closed. The next request starts it again."""
        if self._thread is not None:
            self._thread.shutdown(cancel_futures=True)
        self._thread, self._current, self._next = None, {}, {}
