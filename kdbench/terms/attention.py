"""Terms on self-attention, computed from Q, K and V so that they hold no dropout."""

from dataclasses import replace
from math import gcd

import torch
from torch import Tensor

from kdbench.features import UNSEEN_SCORE, Batch, Features, ModelShape
from kdbench.losses.attention import attention_kl, attention_mse, attention_scores
from kdbench.schema import Count
from kdbench.terms.base import Context, Needs, Term
from kdbench.terms.layer_maps import LayerMap
from kdbench.terms.states import OverLayers

Vectors = tuple[Tensor, ...]  # each [B, L, N, D]: the queries and the keys, or one kind that serves as both


class AttentionKl(Term):
    """Matches the attention probabilities by KL divergence, head by head."""

    kinds: tuple[str, ...] = ("query", "key")

    def __init__(self, layers: LayerMap = "last", over_layers: OverLayers = "mean") -> None:
        super().__init__()
        self.needs = Needs(layers=layers, attention=True, equal_heads=True, shared_tokenizer=True)
        self.over_layers = over_layers
        self.heads: int | None = None  # None: the models' own
        self._keeps_scores = self._teacher_has_own_scores = False

    def prepare(self, context: Context) -> None:
        """Chooses the summary: the scores or the vectors that they come from, whichever is smaller.

        It is the scores wherever the vectors alone do not give them.
        """
        assert context.teacher is not None
        heads, width = (
            self.heads or context.teacher.heads,
            context.teacher.attention_width or context.teacher.width,
        )
        self._teacher_has_own_scores = context.teacher.has_own_scores and self._is_on_attention
        is_smaller = heads * context.typical_length < len(self.kinds) * width
        self._keeps_scores = is_smaller or self._teacher_has_own_scores

    @property
    def _is_on_attention(self) -> bool:
        """Whether it compares the attention itself, and not the relations within one kind of vector."""
        return self.kinds == ("query", "key") and self.heads is None

    def compare(self, student: Tensor, teacher: Tensor, features: Features) -> Tensor:
        return attention_kl(student, teacher, features.mask, features.real)

    def summary_settings(self) -> object:
        return self.kinds, self._keeps_scores and (self.heads or "own")

    def summarize(self, features: Features) -> Tensor | Vectors:
        return self._own_scores(features) if self._keeps_scores else self._vectors(features)

    def _own_scores(self, features: Features) -> Tensor:
        if features.scores is not None and self._is_on_attention:
            return features.scores
        return self._scores(self._vectors(features), features)

    def _vectors(self, features: Features) -> Vectors:
        return tuple(getattr(features, kind) for kind in self.kinds)

    def _scores(self, vectors: Vectors, features: Features) -> Tensor:
        return attention_scores(vectors[0], vectors[-1], self.heads or features.heads)

    def forward(self, student: Features, summary: Tensor | Vectors, batch: Batch) -> Tensor:
        scores = self._own_scores(student)
        targets = summary if isinstance(summary, Tensor) else self._scores(summary, student)
        if student.is_causal:  # one low score in both models takes later keys out of either loss
            later = scores.new_ones(scores.shape[-2:]).triu(1).bool()
            scores, targets = (side.masked_fill(later, UNSEEN_SCORE) for side in (scores, targets))
        if self._teacher_has_own_scores or student.scores is not None:
            unseen = torch.minimum(scores, targets) <= UNSEEN_SCORE  # likewise, those outside either's window
            scores, targets = (side.masked_fill(unseen, UNSEEN_SCORE) for side in (scores, targets))
        return self.compare(scores, targets, student) * (scores.shape[1] if self.over_layers == "sum" else 1)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return lengths


class AttentionMse(AttentionKl):
    """Matches the attention scores before the softmax, as TinyBERT matches them."""

    def compare(self, student: Tensor, teacher: Tensor, features: Features) -> Tensor:
        return attention_mse(student, teacher, features.mask, features.real)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return lengths.square()


class ValueRelation(AttentionKl):
    """Matches MiniLM's value relations, softmax(VV'/√d).

    `relation_heads` splits the width anew, so head counts may then differ.
    """

    kinds = ("value",)

    def __init__(
        self, layers: LayerMap = "last", relation_heads: Count | None = None, over_layers: OverLayers = "mean"
    ) -> None:
        super().__init__(layers, over_layers)
        self.needs = replace(self.needs, equal_heads=relation_heads is None)
        self.heads = relation_heads

    def check(self, student: ModelShape, teacher: ModelShape) -> None:
        student_width, teacher_width = (shape.attention_width or shape.width for shape in (student, teacher))
        common = gcd(student_width, teacher_width)
        if self.heads and common % self.heads:
            fitting = [count for count in range(1, min(common, 64) + 1) if common % count == 0]
            raise ValueError(
                f"relation_heads={self.heads} must divide both widths, {student_width} and {teacher_width}. "
                f"Choose from {', '.join(map(str, fitting))}."
            )


class QueryRelation(ValueRelation):
    """Matches the query relations, softmax(QQ'/√d), with the options of `ValueRelation`."""

    kinds = ("query",)


class KeyRelation(ValueRelation):
    """Matches the key relations, softmax(KK'/√d), with the options of `ValueRelation`."""

    kinds = ("key",)
