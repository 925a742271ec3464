"""FSD's four relation differences. At weight 0 they are logged, and change nothing."""

import torch
from torch import Tensor

from kdbench.features import Batch, Features
from kdbench.losses.relation_difference import (
    Relation,
    example_relations,
    inter_difference,
    intra_difference,
    relations,
)
from kdbench.terms.base import Needs, Term
from kdbench.terms.layer_maps import LayerMap
from kdbench.terms.states import StatesTerm


class IntraEuclidean(Term):
    """Measures how far the distances between an example's tokens differ in the two models."""

    relation: Relation = "euclidean"

    def __init__(self, layers: LayerMap = "penultimate") -> None:
        super().__init__()
        self.needs = Needs(layers=layers, shared_tokenizer=True)

    def summary_settings(self) -> object:
        return self.relation

    def summarize(self, features: Features) -> Tensor:
        """Returns the relations between tokens, [B, L, N, N]."""
        return relations(features.hidden, features.mask.unsqueeze(1), self.relation)

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        layers = zip(self.summarize(student).unbind(1), summary.unbind(1), strict=True)
        return torch.stack([intra_difference(layer, target, student.mask) for layer, target in layers]).mean()

    def example_weights(self, lengths: Tensor) -> Tensor:
        return torch.ones_like(lengths)


class IntraCosine(IntraEuclidean):
    """Measures how far the cosines between an example's tokens differ in the two models."""

    relation: Relation = "cosine"


class InterEuclidean(StatesTerm):
    """Measures how far the distances between a batch's examples differ in the two models."""

    relation: Relation = "euclidean"

    def __init__(self, layers: LayerMap = "penultimate") -> None:
        super().__init__(layers, couples_examples=True, min_examples=2)

    def compare(self, student: Tensor, teacher: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        return inter_difference(
            *(example_relations(states, mask, self.relation) for states in (student, teacher))
        )


class InterCosine(InterEuclidean):
    """Measures how far the cosines between a batch's examples differ in the two models."""

    relation: Relation = "cosine"
