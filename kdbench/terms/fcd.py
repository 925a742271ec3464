"""The two terms of Feature Correlation Distillation (FCD)."""

from dataclasses import replace

import torch
from torch import Tensor

from kdbench.features import Batch, Features
from kdbench.losses.fcd import Distance, Normalization, relation_mismatch, relations, sample_correlation
from kdbench.schema import Positive, TaskKindName
from kdbench.terms.base import Needs, Term
from kdbench.terms.layer_maps import LayerMap


class _Correlation(Term):
    def __init__(
        self,
        layers: LayerMap = "uniform",
        distance: Distance = "pearson",
        normalization: Normalization = "l2",
        temperature: Positive = 10.0,
    ) -> None:
        super().__init__()
        self.needs = replace(self.needs, layers=layers, shared_tokenizer=True)
        self.distance: Distance = distance
        self.normalization: Normalization = normalization
        self.temperature = temperature

    def idle_options(self, task_kind: TaskKindName) -> tuple[str, ...]:
        return () if self.distance == "kl" else ("temperature",)


class TokenCorrelation(_Correlation):
    """Matches the relations between the tokens of each example."""

    def summary_settings(self) -> object:
        return self.distance == "pearson", self.normalization

    def summarize(self, features: Features) -> Tensor:
        """Returns the relations between tokens, [B, L, N, N]."""
        return relations(features.hidden, features.mask.unsqueeze(1), self.distance, self.normalization)

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        members = student.mask.unsqueeze(1)
        errors = relation_mismatch(self.summarize(student), summary, members, self.distance, self.temperature)
        return errors.mean(0).sum().to(student.hidden.dtype)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return torch.ones_like(lengths)


class SampleCorrelation(_Correlation):
    """Matches the relations between the examples of a batch, position by position."""

    needs = Needs(couples_examples=True, min_examples=3)

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        options = (self.distance, self.normalization, self.temperature)
        return sample_correlation(student.hidden, summary, student.mask, *options)
