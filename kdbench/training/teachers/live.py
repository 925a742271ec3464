"""The teacher during training: the source of the terms' summaries, and of what they prepare."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors.torch import load, save
from torch import Tensor

from kdbench.console import log
from kdbench.digests import digest_values
from kdbench.features import Batch, Features
from kdbench.files import read_checked, write_checked
from kdbench.losses.numerics import gradients_to_teacher
from kdbench.models.feature_model import Network
from kdbench.tasks.tokenization import Encoded
from kdbench.terms.source import source_digest
from kdbench.terms.weighted import Part, read_features
from kdbench.training.runner import Reader


class SummarySource(Protocol):
    def summaries(self, parts: Sequence[Part], batch: Batch) -> dict[str, Any]:
        """By the parts' names."""


@dataclass
class LiveTeacher:
    """Runs the teacher, which is frozen unless a step says otherwise. It is loaded when it is first used."""

    load: Callable[[], Network]
    inputs: Encoded  # the training set
    padded_length: int | None
    identity: Any  # covers its weights, its precision and the library that multiplies
    cache: Path
    _learning: bool = False

    @cached_property
    def reader(self) -> Reader:
        with torch.random.fork_rng([]):  # when it loads must not shift any draw
            return Reader(self.load().eval().requires_grad_(False), self.inputs, self.padded_length)

    def unload(self) -> None:
        vars(self).pop("reader", None)

    def key(self, part: Part, *more: Any) -> str:
        """Names something that is derived from a part's features of the whole training set."""
        source = (self.identity, self.inputs.key, self.padded_length, part.layers.teacher)
        return digest_values(source, *more)[:32]

    def summaries(self, parts: Sequence[Part], batch: Batch) -> dict[str, Any]:
        with torch.set_grad_enabled(self._learning):
            features = self.features(parts, batch.rows)
        summaries = {}
        for part, own in zip(parts, features, strict=True):
            with torch.set_grad_enabled(self._learning or part.trains_teacher_side):
                summaries[part.name] = part.term.summarize(own)
        return summaries

    def features(self, parts: Sequence[Part], rows: Tensor) -> list[Features]:
        return read_features(self.reader, rows, [(part.layers.teacher, part.term.needs) for part in parts])

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Within it, the objective is a function of the teacher's weights too."""
        self._learning = True
        try:
            with gradients_to_teacher():
                yield
        finally:
            self._learning = False


@dataclass(frozen=True)
class TeacherView:
    """The `FrozenTeacher` of one term."""

    teacher: LiveTeacher
    part: Part

    @property
    def rows(self) -> int:
        return len(self.teacher.inputs)

    @torch.no_grad()
    def read(self, rows: Tensor) -> Features:
        return self.teacher.features([self.part], rows)[0]

    def head(self) -> Callable[[Tensor], Tensor]:
        return self.teacher.reader.network.frozen_head()

    def stored(self, key: Any, build: Callable[[], Tensor]) -> Tensor:
        value = self._load_or_build(key, build)
        # Summaries may depend on it, and rounding can tip a rebuilt one, such as k-means, another way.
        self.part.stored.append(hashlib.sha256(value.flatten().view(torch.uint8).numpy().data).hexdigest())
        return value

    def _load_or_build(self, key: Any, build: Callable[[], Tensor]) -> Tensor:
        term: type = type(self.part.term)
        name = self.teacher.key(self.part, term.__module__, term.__name__, source_digest(term), key)
        path = self.teacher.cache / "prepared" / f"{name}.safetensors"
        if stored := read_checked(path):
            return load(stored)["value"].clone()
        value = build().detach().cpu().contiguous()
        try:
            write_checked(path, save({"value": value}))
        except OSError as error:
            log.warning(
                f"what the term {self.part.name} prepared cannot be stored ({error.strerror}). Each run "
                "builds it again, and on other hardware its rounding may differ."
            )
        return value
