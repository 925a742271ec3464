"""Runs the teacher over the training set, in batches that depend on neither seed nor process."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from kdbench.console import progress_bar
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.backend.matmul import uses_tf32
from kdbench.training.distributed.group import Deal
from kdbench.training.teachers.cache.entry import CacheEntry
from kdbench.training.teachers.cache.layout import NotCacheableError
from kdbench.training.teachers.live import LiveTeacher

_TOKENS_PER_BATCH = 2048  # on average
_MOST_ROWS_PER_BATCH = 128
# Of a summary's norm. Rounding is far below these, and a teacher that sees its pads above the first.
_TOLERANCE, _TOLERANCE_UNDER_AUTOCAST = 1e-3, 0.1


Task = tuple[list[str], int, int]  # the terms whose entries lack some rows, and the start and stop of those


@torch.no_grad()
def fill(teacher: LiveTeacher, entries: Sequence[tuple[CacheEntry, WeightedTerm]], deal: Deal) -> None:
    """Writes the summaries that the entries lack, all in one pass. Each entry must have begun.

    `deal` has the ranks compute them, by `summarize_rows`.
    """
    lengths, by_name = entries[0][0].lengths, {term.name: entry for entry, term in entries}
    size = min(_MOST_ROWS_PER_BATCH, max(2, int(_TOKENS_PER_BATCH / lengths.mean())))
    with progress_bar("caching the teacher", len(lengths), unit="row") as bar, torch.random.fork_rng([]):
        _check(teacher, entries)

        def tasks() -> Iterator[Task]:
            for start in range(0, len(lengths), size):
                rows = range(start, min(start + size, len(lengths)))
                if lacking := [name for name, entry in by_name.items() if not entry.has(rows)]:
                    yield lacking, rows.start, rows.stop
                bar.update(len(rows))

        for (names, start, stop), contents in deal(tasks()):
            if isinstance(contents, str):
                raise NotCacheableError(contents)
            for entry, content in zip((by_name[name] for name in names), contents, strict=True):
                examples = content.split(entry.layout.sizes(lengths[start:stop]).tolist())
                entry.write(range(start, stop), [example.numpy().tobytes() for example in examples])


@torch.no_grad()
def summarize_rows(
    teacher: LiveTeacher, entries: Sequence[tuple[CacheEntry, WeightedTerm]], rows: range
) -> list[Tensor] | str:
    """Returns the bytes of those examples, end to end, for each entry. Or else why they cannot be stored."""
    with torch.random.fork_rng([]):
        summaries = _summaries(teacher, entries, rows)
    try:
        contents = [
            bytearray().join(entry.layout.to_bytes(summary, entry.lengths[rows].tolist()))
            for (entry, _), summary in zip(entries, summaries, strict=True)
        ]
    except NotCacheableError as cause:
        return str(cause)
    return [torch.frombuffer(content, dtype=torch.uint8) for content in contents]


def _summaries(
    teacher: LiveTeacher, entries: Sequence[tuple[CacheEntry, WeightedTerm]], rows: Sequence[int]
) -> list[Any]:
    terms = [term for _, term in entries]
    features = teacher.features(terms, torch.tensor(rows))
    return [term.module.summarize(term_features) for term, term_features in zip(terms, features, strict=True)]


def _check(teacher: LiveTeacher, entries: Sequence[tuple[CacheEntry, WeightedTerm]]) -> None:
    """Raises NotCacheableError if storing loses anything, or if a summary depends on its batch.

    For that, it summarises the shortest example alone and beside the longest.
    """
    real = teacher.inputs.lengths
    rows = [int(real.argmin()), int(real.argmax())]
    is_exact = teacher.runner.network.autocast is None and not uses_tf32()
    tolerance = _TOLERANCE if is_exact else _TOLERANCE_UNDER_AUTOCAST
    summaries = (_summaries(teacher, entries, batch) for batch in (rows, rows[:1]))
    for (entry, term), together, alone in zip(entries, *summaries, strict=True):
        layout, lengths = entry.layout, entry.lengths[rows]
        stored = layout.to_bytes(together, lengths.tolist())
        both, first = layout.from_bytes(stored, lengths), layout.from_bytes(stored[:1], lengths[:1])
        if not _agree(both, together, 0) or not _agree(first, alone, tolerance):
            raise NotCacheableError(
                f"an example's summary for {term.name} depends on its padding or its batch"
            )


def _agree(stored: Any, computed: Any, tolerance: float) -> bool:
    pairs = zip(pytree.tree_leaves(stored), pytree.tree_leaves(computed), strict=True)
    return all(
        leaf.shape == other.shape
        and (leaf.double() - other.cpu().double()).norm() <= tolerance * leaf.double().norm()
        for leaf, other in pairs
    )
