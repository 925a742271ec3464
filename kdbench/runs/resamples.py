"""The bootstrap's resamples of a dev set, and a run's scores on them by a metric of the user's own.

A report runs no code of the user's, so the run scores the resamples and stores that.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kdbench.runs.store import Result, RunFolder

RESAMPLES = 1000


def draws(size: int) -> Iterator[NDArray[np.int64]]:
    """Yields the examples [E] of each resample. They are the same for all runs with that many."""
    generator = np.random.default_rng(0)
    return (generator.integers(size, size=size) for _ in range(RESAMPLES))


def resampled_file(folder: RunFolder) -> Path:
    return folder.path / "predictions" / "dev.resampled.json"


def read_resampled(folder: RunFolder | None, result: Result) -> list[float]:
    """Returns the run's primary metric on each resample. Raises KeyError if it has none, or damaged ones."""
    if folder is None or folder.has_changed(resampled_file(folder), result):
        raise KeyError(f"run {result['id']} has no resampled scores")
    return list(json.loads(resampled_file(folder).read_bytes()))
