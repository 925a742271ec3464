"""The teacher during training: the source of the terms' summaries, and of what they prepare."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from kdbench.digests import digest_values
from kdbench.features import Batch, Features
from kdbench.files import atomic
from kdbench.losses.numerics import gradients_to_teacher
from kdbench.terms.catalog import source_digest
from kdbench.training.parts import Part, read_features
from kdbench.training.reader import Reader


class LiveTeacher:
    """Runs the teacher, which is frozen unless a step says otherwise."""

    def __init__(self, reader: Reader, cache: Path, identity: Any) -> None:
        """`identity` covers its weights and its precision."""
        self.reader, self.cache, self.identity = reader, cache, identity
        self._learning = False
        reader.network.eval().requires_grad_(False)

    def summaries(self, parts: Sequence[Part], batch: Batch) -> dict[str, Any]:
        with torch.set_grad_enabled(self._learning):
            features = self.features(parts, batch.rows)
            return {part.name: part.term.summarize(own) for part, own in zip(parts, features, strict=True)}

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
        return len(self.teacher.reader.inputs)

    @torch.no_grad()
    def read(self, rows: Tensor) -> Features:
        return self.teacher.features([self.part], rows)[0]

    def head(self) -> Callable[[Tensor], Tensor]:
        return self.teacher.reader.network.frozen_head()

    def stored(self, key: Any, build: Callable[[], Tensor]) -> Tensor:
        reader = self.teacher.reader
        term: type = type(self.part.term)
        source = (self.teacher.identity, reader.inputs.key, reader.padded_length, self.part.layers.teacher)
        name = digest_values(source, term.__name__, source_digest(term), key)[:32]
        path = self.teacher.cache / "prepared" / f"{name}.safetensors"
        with suppress(OSError, SafetensorError):
            return load_file(path)["value"].clone()
        value = build().cpu().contiguous()
        with atomic(path) as temporary:
            save_file({"value": value}, temporary)
        return value
