"""Serves the terms from the cache, fills it where that pays, and otherwise says why the teacher runs live."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kdbench.console import log, size_in_words
from kdbench.features import Batch, ModelShape
from kdbench.files import write_json
from kdbench.runs.cache_dir import Shelf
from kdbench.terms.catalog import summary_identity
from kdbench.terms.weighted import Part
from kdbench.training.teachers.cache.entry import DamagedError, Entry
from kdbench.training.teachers.cache.filling import fill
from kdbench.training.teachers.cache.layout import NotCacheableError, Unpadded, find_layout
from kdbench.training.teachers.cache.prefetch import Prefetcher
from kdbench.training.teachers.live import LiveTeacher

_FORMAT = 1  # raise it when the files, or the features of an unchanged model, change


@dataclass
class CachedTeacher:
    live: LiveTeacher
    shape: ModelShape
    outputs: int | None  # logits an example; None for spans
    device: torch.device
    budget: float  # bytes, for all entries together
    reserve: int  # bytes of disk to leave for the run's own files
    about: dict[str, Any]  # for `kdbench cache`
    _entries: dict[str, Entry] = field(default_factory=dict)  # by part
    _parts: dict[str, Part] = field(default_factory=dict)  # one for each entry, by its key
    _leases: ExitStack = field(default_factory=ExitStack)

    def open(self, parts: Sequence[Part]) -> str:
        """Gives what the run should say of it. Raises NotCacheableError."""
        lengths = self.live.inputs.lengths
        lengths = np.full_like(lengths, self.live.padded_length) if self.live.padded_length else lengths
        by_key: dict[str, Entry] = {}
        # The terms that are only logged come last, and run live if they do not fit.
        for part in sorted(parts, key=lambda part: not part.weight):
            layout = find_layout(part, self.shape, self.outputs, self.device)
            summary = summary_identity(part.term, part.options)
            key = self.live.key(part, _FORMAT, summary, layout.probe, *part.stored)
            entry = by_key.get(key) or Entry(self._shelf.folder, key, layout, lengths)
            if part.weight or sum(own.size for own in (by_key | {key: entry}).values()) <= self.budget:
                by_key[key], self._parts[key], self._entries[part.name] = entry, part, entry
        size = sum(entry.size for entry in by_key.values())
        if size > self.budget:
            raise NotCacheableError(
                f"its cache would take {size_in_words(size)}, which is over cache.budget_gb"
            )
        for key in by_key:
            with suppress(OSError):  # on a full disk, an entry that is there can still be read
                self._leases.enter_context(self._shelf.using(key))
        missing = [entry for entry in by_key.values() if not entry.open()]
        is_new = bool(missing) and self._fill(missing)
        return f"the teacher's summaries are {'now ' * is_new}cached ({size_in_words(size)})"

    def prefetch(self, parts: Sequence[Part], batches: Sequence[Tensor]) -> None:
        """Starts to read the next step's rows. On a CPU a thread would only take a core from the step."""
        if self.device.type != "cpu" and self._entries:
            entries = dict.fromkeys(self._entries[part.name] for part in parts if part.name in self._entries)
            self._prefetcher.request((entry, rows.tolist()) for rows in batches for entry in entries)

    def summaries(self, parts: Sequence[Part], batch: Batch) -> dict[str, Any]:
        rows, read = batch.rows.tolist(), {}
        entries = {part.name: self._entries[part.name] for part in parts if part.name in self._entries}
        try:
            for entry in dict.fromkeys(entries.values()):
                read[entry] = entry.layout.padded(self._read(entry, rows), self.device)
        except (NotCacheableError, DamagedError) as cause:
            log.warning(f"the teacher runs live from here, since its cache cannot be rebuilt: {cause}")
            self.close()
            entries = {}
        live = [part for part in parts if part.name not in entries]
        cached = {name: read[entry] for name, entry in entries.items()}
        return cached | (self.live.summaries(live, batch) if live else {})

    def close(self) -> None:
        self._prefetcher.stop()
        for entry in self._entries.values():
            entry.close()
        self._entries = {}
        with suppress(OSError):  # a lease that stays behind runs out
            self._leases.close()

    @cached_property
    def _prefetcher(self) -> Prefetcher:
        return Prefetcher(self.device)

    @property
    def _shelf(self) -> Shelf:
        return Shelf(self.live.cache)

    def _read(self, entry: Entry, rows: list[int]) -> Unpadded:
        try:
            return self._prefetcher.read(entry, rows)
        except DamagedError:
            log.warning(f"{entry.path} is damaged, and is rebuilt.")
            self._prefetcher.stop()
            self._fill([entry], is_damaged=True)
            return entry.read(rows, self.device)

    def _fill(self, entries: list[Entry], is_damaged: bool = False) -> bool:
        """Gives False if another process has done it meanwhile."""
        try:
            with self._locked(*(entry.key for entry in entries)):
                entries = [entry for entry in entries if is_damaged or not entry.open()]
                if entries:
                    self._build(entries)
        except OSError as error:
            raise NotCacheableError(f"its cache cannot be written ({error.strerror})") from error
        return bool(entries)

    def _build(self, entries: list[Entry]) -> None:
        try:
            with self._locked("room"):
                keys = [entry.key for entry in entries]
                there = sum(own.size for own in self._shelf.entries() if own.path.stem in keys)
                wanted = sum(entry.size for entry in entries) - there
                if obstacle := self._shelf.make_room(wanted, self.budget, self.reserve, spared=self._parts):
                    raise NotCacheableError(obstacle)
                for entry in entries:
                    entry.begin()
                    part = self._parts[entry.key]
                    about = {"term": part.name, "layers": part.layers.teacher, "rows": len(entry.lengths)}
                    write_json(entry.path.with_suffix(".json"), self.about | about)
            fill(self.live, [(entry, self._parts[entry.key]) for entry in entries])
            for entry in entries:
                entry.finish()
                if not entry.open():
                    raise NotCacheableError("its cache was removed while it was being filled")
        except (OSError, NotCacheableError):
            for entry in entries:
                with suppress(OSError):
                    entry.abandon()
            raise

    @contextmanager
    def _locked(self, *names: str) -> Iterator[None]:
        self._shelf.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as locks:
            for name in sorted(names):  # in one order for all, so that none can wait for ever
                locks.enter_context(self._shelf.claim(name).held())
            yield
