"""Runs a teacher's model, for the terms' summaries and for what they prepare."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from kdbench.console import log
from kdbench.digests import digest_values
from kdbench.features import Batch, Features
from kdbench.files import read_checked, write_checked
from kdbench.losses.numerics import gradients_to_teacher
from kdbench.models.feature_model import FeatureModel
from kdbench.tasks.tokenization import TokenizedSplit
from kdbench.terms.source import source_digest
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.distributed.group import ALONE, Group
from kdbench.training.distributed.share import WHOLE, Share
from kdbench.training.runner import ModelRunner


@dataclass
class LiveTeacher:
    """Runs the teacher, which is frozen unless a step says otherwise. It is loaded when it is first used."""

    load: Callable[[], FeatureModel]
    inputs: TokenizedSplit  # the training set
    padded_length: int | None
    identity: Any  # covers its weights, its precision and the library that multiplies
    cache: Path
    group: Group = ALONE
    _learning: bool = False

    @cached_property
    def runner(self) -> ModelRunner:
        with torch.random.fork_rng([]):  # when it loads must not shift any draw
            return ModelRunner(self.load().eval().requires_grad_(False), self.inputs, self.padded_length)

    def unload(self) -> None:
        """Frees the model. Its next use loads it again."""
        vars(self).pop("runner", None)

    def key(self, term: WeightedTerm, *more: Any) -> str:
        """Returns the cache key of something derived from a term's features of the whole training set."""
        source = (self.identity, self.inputs.key, self.padded_length, term.layers.teacher)
        return digest_values(source, *more)[:32]

    def summaries(self, terms: Sequence[WeightedTerm], batch: Batch, share: Share = WHOLE) -> dict[str, Any]:
        with torch.set_grad_enabled(self._learning):
            own = self.features(terms, share.own(batch.rows))
            features = share.features_for(terms, own, self.runner.lengths(batch.rows))
        summaries = {}
        for term, term_features in zip(terms, features, strict=True):
            with torch.set_grad_enabled(self._learning or term.trains_teacher_side):
                summaries[term.name] = term.module.summarize(term_features)
        return summaries

    def features(self, terms: Sequence[WeightedTerm], rows: Tensor) -> list[Features]:
        return self.runner.features(rows, [(term.layers.teacher, term.needs) for term in terms])

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Makes the objective a function of the teacher's weights too, within it."""
        self._learning = True
        try:
            with gradients_to_teacher():
                yield
        finally:
            self._learning = False


@dataclass(frozen=True)
class TeacherView:
    """What one term may read of the teacher while it prepares. It implements `FrozenTeacher`."""

    teacher: LiveTeacher
    term: WeightedTerm

    @property
    def rows(self) -> int:
        return len(self.teacher.inputs)

    @torch.no_grad()
    def read(self, rows: Tensor) -> Features:
        return self.teacher.features([self.term], rows)[0]

    def head(self) -> Callable[[Tensor], Tensor]:
        return self.teacher.runner.network.frozen_head()

    def stored(self, key: Any, build: Callable[[], Tensor]) -> Tensor:
        value = self.teacher.group.from_first(lambda: self._load_or_build(key, build))
        # Summaries may depend on it, and rounding can tip a rebuilt one, such as k-means, another way.
        self.term.stored.append(hashlib.sha256(value.flatten().view(torch.uint8).numpy().data).hexdigest())
        return value

    def _load_or_build(self, key: Any, build: Callable[[], Tensor]) -> Tensor:
        term_class: type = type(self.term.module)
        name = self.teacher.key(
            self.term, term_class.__module__, term_class.__name__, source_digest(term_class), key
        )
        path = self.teacher.cache / "prepared" / f"{name}.safetensors"
        if stored := read_checked(path):
            return load(stored)["value"].clone()
        value = build().detach().cpu().contiguous()
        try:
            write_checked(path, save({"value": value}))
        except OSError as error:
            log.warning(
                f"what the term {self.term.name} prepared cannot be stored ({error.strerror}). Each run "
                "builds it again, and on other hardware its rounding may differ."
            )
        return value
