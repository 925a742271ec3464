"""Serves the terms from the cache, fills it where that pays, and otherwise says why the teacher runs live."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kdbench.console import log, size_in_words
from kdbench.features import Batch, HeadSpec, ModelShape
from kdbench.files import write_json
from kdbench.runs.cache_dir import CacheDir
from kdbench.terms.catalog import summary_identity
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.distributed.group import ALONE, Deal
from kdbench.training.distributed.share import WHOLE, Share
from kdbench.training.teachers.cache.entry import CacheEntry, DamagedError
from kdbench.training.teachers.cache.filling import Task, fill, summarize_rows
from kdbench.training.teachers.cache.layout import NotCacheableError, Unpadded, find_layout
from kdbench.training.teachers.cache.prefetch import Prefetcher
from kdbench.training.teachers.live import LiveTeacher

_FORMAT = 1  # raise it when the files, or the features of an unchanged model, change


@dataclass
class CachedTeacher:
    """Serves the terms' summaries from disk, and from the live teacher where they are not cached."""

    live: LiveTeacher
    shape: ModelShape
    head: HeadSpec
    device: torch.device
    budget: float  # bytes, for all entries together
    reserve: int  # bytes of disk to leave for the run's own files
    about: dict[str, Any]  # for `kdbench cache`
    _entries: dict[str, CacheEntry] = field(default_factory=dict)  # by term name
    _terms_by_key: dict[str, WeightedTerm] = field(default_factory=dict)  # one for each entry, by its key
    _leases: ExitStack = field(default_factory=ExitStack)

    def open(self, terms: Sequence[WeightedTerm]) -> str:
        """Opens the terms' entries, and fills those that are missing. Returns a note for the log.

        Raises NotCacheableError if the teacher must run live.
        """
        lengths = self.live.inputs.lengths
        lengths = np.full_like(lengths, self.live.padded_length) if self.live.padded_length else lengths
        by_key: dict[str, CacheEntry] = {}
        # The terms that are only logged come last, and run live if they do not fit.
        for term in sorted(terms, key=lambda term: not term.weight):
            layout = find_layout(term, self.shape, self.head, self.device)
            summary = summary_identity(term.module, term.options)
            key = self.live.key(term, _FORMAT, summary, layout.probe, *term.stored)
            entry = by_key.get(key) or CacheEntry(self._cache_dir.folder, key, layout, lengths)
            if term.weight or sum(other.size for other in (by_key | {key: entry}).values()) <= self.budget:
                by_key[key], self._terms_by_key[key], self._entries[term.name] = entry, term, entry
        size = sum(entry.size for entry in by_key.values())
        if size > self.budget:
            raise NotCacheableError(
                f"its cache would take {size_in_words(size)}, which is over cache.budget_gb"
            )
        for key in by_key:
            with suppress(OSError):  # on a full disk, an entry that is there can still be read
                self._leases.enter_context(self._cache_dir.using(key))
        is_new = self._open_together(list(by_key.values()))
        return f"the teacher's summaries are {'now ' * is_new}cached ({size_in_words(size)})"

    def prefetch(
        self, terms: Sequence[WeightedTerm], batches: Sequence[Tensor], shares: Sequence[Share] = ()
    ) -> None:
        """Starts to read the next step's rows. On a CPU a thread would only take a core from the step."""
        if self.device.type != "cpu" and self._entries:
            pairs = zip(batches, shares or repeat(WHOLE), strict=False)
            reads = (read for rows, share in pairs for read in self._reads(terms, rows, share).values())
            self._prefetcher.request((entry, list(rows)) for entry, rows in dict.fromkeys(reads))

    def summaries(self, terms: Sequence[WeightedTerm], batch: Batch, share: Share = WHOLE) -> dict[str, Any]:
        reads, found = self._reads(terms, batch.rows, share), {}
        try:
            for entry, rows in dict.fromkeys(reads.values()):
                found[entry, rows] = entry.layout.padded(self._read(entry, list(rows)), self.device)
        except (NotCacheableError, DamagedError) as cause:
            log.warning(f"the teacher runs live from here, since its cache cannot be rebuilt: {cause}")
            self.close()
            reads = {}
        summaries = {name: found[read] for name, read in reads.items()}
        live: dict[tuple[int, ...], list[WeightedTerm]] = {}  # by their rows
        for term in (term for term in terms if term.name not in reads):
            live.setdefault(tuple(share.rows_for(term, batch.rows).tolist()), []).append(term)
        for alike in live.values():  # without the other ranks, which may still have their cache
            summaries |= self.live.summaries(alike, share.batch_for(alike[0], batch))
        return summaries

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
    def _cache_dir(self) -> CacheDir:
        return CacheDir(self.live.cache)

    def _reads(
        self, terms: Sequence[WeightedTerm], rows: Tensor, share: Share
    ) -> dict[str, tuple[CacheEntry, tuple[int, ...]]]:
        """Returns the entry and the rows that each cached term reads, by its name."""
        return {
            term.name: (self._entries[term.name], tuple(share.rows_for(term, rows).tolist()))
            for term in terms
            if term.name in self._entries
        }

    def _read(self, entry: CacheEntry, rows: list[int]) -> Unpadded:
        try:
            return self._prefetcher.read(entry, rows)
        except DamagedError:
            log.warning(f"{entry.path} is damaged, and is rebuilt.")
            self._prefetcher.stop()
            ALONE.lead(partial(self._fill, [entry], is_damaged=True), self._work)
            return entry.read(rows, self.device)

    def _open_together(self, entries: list[CacheEntry]) -> bool:
        """Opens the entries on all ranks, or on none. Returns whether the ranks have had to fill some."""

        def on_first(deal: Deal) -> bool | str:
            try:
                missing = [entry for entry in entries if not entry.open()]
                return bool(missing) and self._fill(missing, deal)
            except NotCacheableError as cause:
                return str(cause)

        group = self.live.group
        if isinstance(outcome := group.lead(on_first, self._work), str):
            raise NotCacheableError(outcome)
        is_open = group.is_first or all(entry.open_from_afar() for entry in entries)
        if not all(group.gather(is_open)):
            raise NotCacheableError("not every rank finds its cache on the disk")
        return outcome

    def _work(self, task: Task) -> list[Tensor] | str:
        names, start, stop = task
        entries = [
            (entry, self._terms_by_key[entry.key]) for entry in (self._entries[name] for name in names)
        ]
        return summarize_rows(self.live, entries, range(start, stop))

    def _fill(self, entries: list[CacheEntry], deal: Deal, is_damaged: bool = False) -> bool:
        """Fills the entries under their locks. Returns False if another process has done it meanwhile."""
        try:
            with self._locked(*(entry.key for entry in entries)):
                entries = [entry for entry in entries if is_damaged or not entry.open()]
                if entries:
                    self._build(entries, deal)
        except OSError as error:
            raise NotCacheableError(f"its cache cannot be written ({error.strerror})") from error
        return bool(entries)

    def _build(self, entries: list[CacheEntry], deal: Deal) -> None:
        try:
            with self._locked("room"):
                keys = [entry.key for entry in entries]
                there = sum(file.size for file in self._cache_dir.entries() if file.path.stem in keys)
                wanted = sum(entry.size for entry in entries) - there
                if obstacle := self._cache_dir.make_room(
                    wanted, self.budget, self.reserve, spared=self._terms_by_key
                ):
                    raise NotCacheableError(obstacle)
                for entry in entries:
                    entry.begin()
                    term = self._terms_by_key[entry.key]
                    about = {"term": term.name, "layers": term.layers.teacher, "rows": len(entry.lengths)}
                    write_json(entry.path.with_suffix(".json"), self.about | about)
            fill(self.live, [(entry, self._terms_by_key[entry.key]) for entry in entries], deal)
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
        self._cache_dir.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as locks:
            for name in sorted(names):  # in one order for all, so that none can wait for ever
                locks.enter_context(self._cache_dir.claim(name).held())
            yield
