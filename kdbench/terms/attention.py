"""Terms on self-attention, computed from Q, K and V so that they hold no dropout."""

from dataclasses import replace
from math import gcd

from torch import Tensor

from kdbench.features import Batch, Features, ModelShape
from kdbench.losses.attention import attention_kl, attention_mse, attention_scores
from kdbench.schema import Count
from kdbench.terms.base import Needs, Term
from kdbench.terms.layer_maps import LayerMap
from kdbench.terms.states import OverLayers

Vectors = tuple[Tensor, ...]  # each [B, L, N, D]: the queries and the keys, or one kind that serves as both


class AttentionKl(Term):
    """The attention probabilities, head by head."""

    def __init__(self, layers: LayerMap = "last", over_layers: OverLayers = "mean") -> None:
        super().__init__()
        self.needs = Needs(layers=layers, attention=True, equal_heads=True, shared_tokenizer=True)
        self.over_layers = over_layers
        self.heads: int | None = None  # None: the models' own

    def compare(self, student: Tensor, teacher: Tensor, features: Features) -> Tensor:
        return attention_kl(student, teacher, features.mask, features.real)

    def summarize(self, features: Features) -> Vectors:
        return features.query, features.key

    def forward(self, student: Features, summary: Vectors, batch: Batch) -> Tensor:
        ours, theirs = (
            attention_scores(vectors[0], vectors[-1], self.heads or student.heads)
            for vectors in (self.summarize(student), summary)
        )
        if student.is_causal:  # one low score in both models takes later keys out of either loss
            later = ours.new_ones(ours.shape[-2:]).triu(1).bool()
            ours, theirs = ours.masked_fill(later, -1e9), theirs.masked_fill(later, -1e9)
        return self.compare(ours, theirs, student) * (ours.shape[1] if self.over_layers == "sum" else 1)


class AttentionMse(AttentionKl):
    """The attention scores before the softmax, as TinyBERT matches them."""

    def compare(self, student: Tensor, teacher: Tensor, features: Features) -> Tensor:
        return attention_mse(student, teacher, features.mask, features.real)


class ValueRelation(AttentionKl):
    """MiniLM's softmax(VV'/√d). `relation_heads` splits the width anew, so head counts may then differ."""

    def __init__(
        self, layers: LayerMap = "last", relation_heads: Count | None = None, over_layers: OverLayers = "mean"
    ) -> None:
        super().__init__(layers, over_layers)
        self.needs = replace(self.needs, equal_heads=relation_heads is None)
        self.heads = relation_heads

    def check(self, student: ModelShape, teacher: ModelShape) -> None:
        ours, theirs = (shape.attention_width or shape.width for shape in (student, teacher))
        common = gcd(ours, theirs)
        if self.heads and common % self.heads:
            fitting = [count for count in range(1, min(common, 64) + 1) if common % count == 0]
            raise ValueError(
                f"relation_heads={self.heads} must divide both widths, {ours} and {theirs}. "
                f"Choose from {', '.join(map(str, fitting))}."
            )

    def summarize(self, features: Features) -> Vectors:
        return (features.value,)


class QueryRelation(ValueRelation):
    def summarize(self, features: Features) -> Vectors:
        return (features.query,)


class KeyRelation(ValueRelation):
    def summarize(self, features: Features) -> Vectors:
        return (features.key,)
