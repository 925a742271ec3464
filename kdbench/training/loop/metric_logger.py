"""Logs a run's metrics to `metrics.jsonl` and W&B, and stops at a loss that is not finite."""

import json
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from kdbench.errors import UserError
from kdbench.files import write_text
from kdbench.training.distributed.group import ALONE, Group

Record = dict[str, Any]

# What a step reports besides its terms.
STEP_VALUES = {"loss": "the weighted loss", "grad_norm": "the gradient", "quiz_loss": "the quiz loss"}


class MetricLogger:
    """Collects each step's values, and records their means.

    Values wait on the device until they are needed, so that a step never waits for the GPU.
    """

    def __init__(self, path: Path, mirror: Callable[[Record], None], group: Group = ALONE) -> None:
        """Every rank keeps the same records, and the first writes them."""
        self._path, self._mirror, self._group = path, mirror, group
        self.records: list[Record] = []
        self._unread: list[tuple[int, dict[str, Tensor]]] = []
        self._window: dict[str, list[float]] = {}  # each value since the last record
        self.save()

    def observe(self, step: int, values: dict[str, Tensor]) -> None:
        """Queues a step's values, without reading them from the device."""
        self._unread.append((step, values))

    def check(self, may_overflow: Collection[str]) -> None:
        """Reads the queued values. Raises UserError at the first that is not finite, but for those named.

        What terms and callbacks log is passed over where it is not finite.
        """
        unread = [(step, name, value) for step, values in self._unread for name, value in values.items()]
        numbers = torch.stack([value for _, _, value in unread]).tolist() if unread else []  # in one wait
        read = {(step, name): number for (step, name, _), number in zip(unread, numbers, strict=True)}
        for (step, name), number in _mean_over_ranks(self._group.gather(read)).items():
            if math.isfinite(number):
                self._window.setdefault(name, []).append(number)
            elif name not in may_overflow and "/" not in name:
                what = STEP_VALUES.get(name, f"the term {name}")
                raise UserError(
                    f"{what} is not finite ({number}) at step {step}. Lower lr or the terms' weights."
                )
        self._unread.clear()

    def take(self, prefix: str) -> dict[str, float]:
        """Removes the checked values whose names have that prefix. Returns the last of each, without it."""
        names = [name for name in self._window if name.startswith(prefix)]
        return {name.removeprefix(prefix): self._window.pop(name)[-1] for name in names}

    def close_window(self, **position: float) -> Record:
        """Records the mean of each checked value since the last call."""
        means = {_key(name): fmean(numbers) for name, numbers in self._window.items()}
        self._window = {}
        return self.record(position | means)

    def record(self, record: Record) -> Record:
        self.records.append(record)
        if self._group.is_first:
            # On a full disk training goes on, and `save` fills the gaps at the end.
            with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
            self._mirror(record)
        return record

    def state_dict(self) -> dict[str, Any]:
        return {"records": self.records, "window": self._window}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores the records, and drops those after the checkpoint: their steps will be taken again."""
        self.records, self._window = state["records"], state["window"]
        with suppress(OSError):
            self.save()

    def save(self) -> None:
        if self._group.is_first:
            write_text(self._path, "".join(json.dumps(record) + "\n" for record in self.records))


def _mean_over_ranks(by_rank: list[dict[tuple[int, str], float]]) -> dict[tuple[int, str], float]:
    """Returns the mean of each step's values over the ranks that have it. A callback may log on one."""
    found: dict[tuple[int, str], list[float]] = {}
    for key, value in (item for values in by_rank for item in values.items()):
        found.setdefault(key, []).append(value)
    return {key: sum(values) / len(values) for key, values in found.items()}


def _key(name: str) -> str:
    if "/" in name:  # a term or a callback logged it
        return name
    return f"train/{name}" if name in STEP_VALUES else f"terms/{name}"
