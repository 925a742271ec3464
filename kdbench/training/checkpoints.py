"""Step checkpoints: when to write one, and which one to resume from."""

import errno
import time
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch

from kdbench.console import log
from kdbench.errors import first_line
from kdbench.files import atomic
from kdbench.training.settings import CheckpointPolicy

_KEPT = 2  # a damaged checkpoint falls back to the one before
_TRAINING_PER_SAVING = 20  # timed saves wait long enough to take a twentieth of the time at most


class Checkpoints:
    def __init__(self, folder: Path, policy: CheckpointPolicy, fingerprint: str) -> None:
        """`fingerprint` covers what can change under one id: the teacher's weights and the terms' code."""
        self._folder, self._policy, self._fingerprint = folder, policy, fingerprint
        self._last_saved, self._save_seconds = time.monotonic(), 0.0

    def due(self, step: int) -> bool:
        steps, seconds = self._policy.every_steps, self._policy.every_seconds
        if steps and step % steps == 0:
            return True
        waited = time.monotonic() - self._last_saved
        return seconds is not None and waited >= max(seconds, _TRAINING_PER_SAVING * self._save_seconds)

    def save(self, step: int, state: dict[str, Any]) -> None:
        started = time.monotonic()
        try:
            with atomic(self._folder / f"step-{step:09d}.pt") as temporary:
                torch.save({"fingerprint": self._fingerprint, "state": state}, temporary)
        except (OSError, RuntimeError) as error:  # torch raises the latter on a full disk
            log.warning(
                f"cannot write a checkpoint ({first_line(error)}). Is the disk full? Training goes on."
            )
        for path in self._newest_first()[_KEPT:]:
            path.unlink()
        self._last_saved = time.monotonic()
        self._save_seconds = self._last_saved - started

    def latest(self) -> dict[str, Any] | None:
        """The newest state that can be used. Those that cannot are removed."""
        for leftover in self._folder.glob(".*.tmp"):
            leftover.unlink()
        for path in self._newest_first():
            try:
                with ZipFile(path) as archive:  # torch does not look at the checksums
                    if archive.testzip():
                        raise ValueError("a checksum does not match")
                saved = torch.load(path, map_location="cpu", weights_only=True)
            except Exception as error:  # zip, pickle and torch each have their own
                if isinstance(error, MemoryError) or getattr(error, "errno", None) in (
                    errno.EIO,
                    errno.ESTALE,
                ):
                    raise  # the file may well be whole
                log.warning(f"{path} is damaged ({first_line(error)}), and is passed over.")
            else:
                if saved["fingerprint"] == self._fingerprint:
                    state: dict[str, Any] = saved["state"]
                    return state
                log.warning(f"{path} is passed over: the teacher's weights or a term's code changed since.")
            path.unlink()
        return None

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("step-*.pt"), reverse=True)
