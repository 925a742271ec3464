"""Terms on self-attention, computed from Q, K and V so that they hold no dropout."""

from dataclasses import replace
from math import gcd

from torch import Tensor

from kdbench.features import Batch, Features, ModelShape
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
        self._keeps_scores = False

    def prepare(self, context: Context) -> None:
        """Chooses the summary: the scores or the vectors that they come from, whichever is smaller."""
        assert context.teacher is not None
        heads, width = (
            self.heads or context.teacher.heads,
            context.teacher.attention_width or context.teacher.width,
        )
        self._keeps_scores = heads * context.typical_length < len(self.kinds) * width

    def compare(self, student: Tensor, teacher: Tensor, features: Features) -> Tensor:
        return attention_kl(student, teacher, features.mask, features.real)

    def summary_settings(self) -> object:
        return self.kinds, self._keeps_scores and (self.heads or "own")

    def summarize(self, features: Features) -> Tensor | Vectors:
        vectors = self._vectors(features)
        return self._scores(vectors, features) if self._keeps_scores else vectors

    def _vectors(self, features: Features) -> Vectors:
        return tuple(getattr(features, kind) for kind in self.kinds)

    def _scores(self, vectors: Vectors, features: Features) -> Tensor:
        return attention_scores(vectors[0], vectors[-1], self.heads or features.heads)

    def forward(self, student: Features, summary: Tensor | Vectors, batch: Batch) -> Tensor:
        scores = self._scores(self._vectors(student), student)
        targets = summary if isinstance(summary, Tensor) else self._scores(summary, student)
        if student.is_causal:  # one low score in both models takes later keys out of either loss
            later = scores.new_ones(scores.shape[-2:]).triu(1).bool()
            scores, targets = scores.masked_fill(later, -1e9), targets.masked_fill(later, -1e9)
        return self.compare(scores, targets, student) * (scores.shape[1] if self.over_layers == "sum" else 1)


class AttentionMse(AttentionKl):
    """Matches the attention scores before the softmax, as TinyBERT matches them."""

    def compare(self, student: Tensor, teacher: Tensor, features: Features) -> Tensor:
        return attention_mse(student, teacher, features.mask, features.real)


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
