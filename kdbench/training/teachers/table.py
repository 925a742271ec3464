"""A teacher that is no model, but columns of the user's table: a large language model's answers, say."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kdbench.digests import digest_values
from kdbench.features import Batch, Features
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.base import Predictions
from kdbench.tasks.metrics import Array
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.distributed.share import WHOLE, Share
from kdbench.training.score_scale import ScoreScale
from kdbench.transfer import to_device


@dataclass
class TableTeacher:
    """Serves the logits that the rows carry. It has no layers, and so suits only terms on logits."""

    data: TaskData
    scale: ScoreScale | None
    device: torch.device

    shape = lengths = None
    is_cached = False

    @cached_property
    def digest(self) -> str:
        return digest_values(self.data.digest)

    @cached_property
    def predictions(self) -> dict[str, Predictions]:
        kind = self.data.kind_for(lambda name: self.data.splits[name].teacher_logits)
        logits = {name: split.teacher_logits for name, split in self.data.scored.items()}
        return {
            name: {"prediction": kind.decode(values), "logits": values} for name, values in logits.items()
        }

    @property
    def unlabeled_logits(self) -> Array | None:
        is_unlabeled = np.isnan(self.data.train.labels)
        return self.data.train.teacher_logits[is_unlabeled] if is_unlabeled.any() else None

    @cached_property
    def _logits(self) -> Tensor:
        logits = self.data.train.teacher_logits
        return torch.from_numpy(self.scale.standard(logits) if self.scale else logits)

    def summaries(self, terms: Sequence[WeightedTerm], batch: Batch, share: Share = WHOLE) -> dict[str, Any]:
        logits = to_device(self._logits[batch.rows], self.device)
        mask = logits.new_ones(len(logits), 1, dtype=torch.bool)
        features = Features(mask, logits, hidden=logits.new_zeros(len(logits), 0, 1, 0))
        return {term.name: term.module.summarize(features) for term in terms}

    def view(self, term: WeightedTerm) -> None:
        return None

    def open(self, terms: Sequence[WeightedTerm], student_parameters: int) -> None:
        return None

    def prefetch(
        self, terms: Sequence[WeightedTerm], batches: Sequence[Tensor], shares: Sequence[Share] = ()
    ) -> None:
        pass

    def close(self) -> None:
        pass

    def describe(self) -> str:
        columns = self.data.task.tables["train"].teacher
        assert columns is not None
        return f"the columns {', '.join(columns.names[:3])}{', ...' * (len(columns.names) > 3)}"

    def record(self) -> dict[str, Any]:
        return {
            "checkpoint": "table",
            "version": self.digest,
            "folder": None,
            "run": None,
            "layers": 0,  # which tells it from a model
            "parameters": 0,
            "weights_digest": self.digest,
        }
