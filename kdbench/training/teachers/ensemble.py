"""A teacher that is the mean of several models' logits.

The softmax of that is the normalised geometric mean of their probabilities, at every temperature.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kdbench.digests import digest_values
from kdbench.features import Batch, Features
from kdbench.models.feature_model import MASKED_LOGIT
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.base import Predictions
from kdbench.tasks.metrics import Array
from kdbench.terms.weighted import ON_LOGITS, WeightedTerm
from kdbench.training.backend.matmul import reset_matmul_precision, use_onednn_if_faster
from kdbench.training.distributed.share import WHOLE, Share
from kdbench.training.teachers.model import ModelTeacher


@dataclass
class EnsembleTeacher:
    """Serves the mean of its members' logits. It has no layers, and so suits only terms on logits."""

    members: Sequence[ModelTeacher]
    data: TaskData

    shape = None

    @cached_property
    def digest(self) -> str:
        return digest_values([member.digest for member in self.members])

    @cached_property
    def predictions(self) -> dict[str, Predictions]:
        kind, inputs = self.data.kind_for(self._split_logits), self.members[0].splits
        return {
            name: kind.postprocess(split.values("texts"), inputs[name], self._split_logits(name))
            for name, split in self.data.scored.items()
        }

    def _split_logits(self, name: str) -> Array:
        return _mean([member.split_logits(name) for member in self.members])

    @property
    def unlabeled_logits(self) -> Array | None:
        logits = [member.unlabeled_logits for member in self.members if member.unlabeled_logits is not None]
        return _mean(logits) if logits else None

    @property
    def lengths(self) -> Array:
        return self.members[0].lengths

    @property
    def is_cached(self) -> bool:
        return all(member.is_cached for member in self.members)

    def view(self, term: WeightedTerm) -> None:
        return None

    def open(self, terms: Sequence[WeightedTerm], student_parameters: int) -> str | None:
        notes = []
        for member in self.members:
            # Its cache is filled in the arithmetic that the cache's key names.
            context = member.run.context
            reset_matmul_precision(member.device, context.hardware)
            use_onednn_if_faster(member.device, context.hardware, context.speed, member.shape.width)
            notes.append(member.open([ON_LOGITS] if terms else [], student_parameters))
        live = (note for member, note in zip(self.members, notes, strict=True) if not member.is_cached)
        return next(live, f"the logits of the {len(self.members)} teachers are cached")

    def summaries(self, terms: Sequence[WeightedTerm], batch: Batch, share: Share = WHOLE) -> dict[str, Any]:
        each = [member.summaries([ON_LOGITS], batch, share)[ON_LOGITS.name] for member in self.members]
        logits = torch.stack(each).mean(0)  # [B, C], or [B, C, N] for spans and tags
        mask, logit_mask = logits.new_ones(len(logits), 1, dtype=torch.bool), None
        if self.data.kind.head.per_token:
            logit_mask = each[0][:, :1] > MASKED_LOGIT / 2  # [B, 1, N]
            mask, logits = logit_mask[:, 0], logits.where(logit_mask, MASKED_LOGIT)
        hidden = logits.new_zeros(len(logits), 0, mask.shape[1], 0)
        features = Features(mask, logits, hidden, logit_mask=logit_mask)
        return {term.name: term.module.summarize(features) for term in terms}

    def prefetch(
        self, terms: Sequence[WeightedTerm], batches: Sequence[Tensor], shares: Sequence[Share] = ()
    ) -> None:
        for member in self.members if terms else ():
            member.prefetch([ON_LOGITS], batches)

    def close(self) -> None:
        for member in self.members:
            member.close()

    def describe(self) -> str:
        return f"the mean of the runs {', '.join(str(member.spec.run) for member in self.members)}"

    def record(self) -> dict[str, Any]:
        return {
            "checkpoint": f"mean of {len(self.members)} runs",
            "version": self.digest,
            "folder": None,
            "run": None,
            "runs": {member.spec.run: member.digest for member in self.members},
            "layers": 0,  # which tells it from one model
            "parameters": sum(member.parameter_count for member in self.members),
            "weights_digest": self.digest,
        }


def _mean(logits: Sequence[Array]) -> Array:
    return np.asarray(np.mean(logits, axis=0))
