"""CKD's four terms. Their summaries are relation matrices, far smaller than the hidden states."""

import torch
from torch import Tensor

from kdbench.features import Batch, Features
from kdbench.losses.ckd import Axis, Relation, members_along, pair_mismatch, relate
from kdbench.losses.geometry import angle_mismatch
from kdbench.losses.numerics import Criterion
from kdbench.schema import Count, TaskKindName
from kdbench.terms.base import Needs, Term
from kdbench.terms.layer_maps import LayerMap


class _Relations(Term):
    def __init__(self, axis: Axis, layers: LayerMap, relation: Relation, min_layers: int) -> None:
        super().__init__()
        self.needs = Needs(layers=layers, min_layers=min_layers, shared_tokenizer=True)
        self.axis: Axis = axis
        self.relation: Relation = relation

    def idle_options(self, task_kind: TaskKindName) -> tuple[str, ...]:
        return ("delta", "normalize", "criterion") if self.relation == "cosine_kl" else ()

    def members(self, features: Features) -> Tensor:
        return members_along(self.axis, features.hidden, features.mask)

    def summary_settings(self) -> object:
        return self.axis, self.relation

    def summarize(self, features: Features) -> Tensor:
        """Returns the relations: [B, L, N, N] for words, [B, N, L, L] for layers."""
        return features.once(
            (relate, self.axis, self.relation),
            lambda: relate(self.axis, features.hidden, self.members(features), self.relation),
        )


class WordPair(_Relations):
    """Matches the distances between nearby tokens.

    The `cosine_kl` form has no window, as in the authors' code.
    """

    def __init__(
        self,
        layers: LayerMap = "gcd",
        delta: Count | None = 10,
        relation: Relation = "distance",
        normalize: bool = True,
        criterion: Criterion = "huber",
    ) -> None:
        super().__init__("words", layers, relation, min_layers=1)
        self.options = (delta if relation == "distance" else None, relation, normalize, criterion)

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        return pair_mismatch(self.summarize(student), summary, self.members(student), *self.options)

    def example_weights(self, lengths: Tensor) -> Tensor:
        if self.relation == "cosine_kl":
            return lengths.square()
        return _window_sizes(lengths, self.options[0]).sum(1) - lengths  # no token pairs with itself


class WordAngle(_Relations):
    """Matches the angles between nearby tokens."""

    def __init__(
        self, layers: LayerMap = "gcd", delta: Count | None = 10, criterion: Criterion = "l2"
    ) -> None:
        super().__init__("words", layers, "distance", min_layers=1)
        self.options = (delta, criterion)

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        return angle_mismatch(self.summarize(student), summary, self.members(student), *self.options)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return _window_sizes(lengths, self.options[0]).square().sum(1)


class LayerPair(_Relations):
    """Matches the distances between a token's layers."""

    def __init__(
        self,
        layers: LayerMap = "gcd",
        relation: Relation = "distance",
        normalize: bool = True,
        criterion: Criterion = "huber",
    ) -> None:
        # One distance over its own mean is always 1, and so is a softmax over one cosine.
        scale_free = normalize or relation == "cosine_kl"
        super().__init__("layers", layers, relation, min_layers=3 if scale_free else 2)
        self.options = (relation, normalize, criterion)

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        return pair_mismatch(self.summarize(student), summary, self.members(student), None, *self.options)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return lengths


class LayerAngle(_Relations):
    """Matches the angles between a token's layers."""

    def __init__(self, layers: LayerMap = "gcd", criterion: Criterion = "l2") -> None:
        super().__init__("layers", layers, "distance", min_layers=3)
        self.criterion: Criterion = criterion

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        return angle_mismatch(self.summarize(student), summary, self.members(student), None, self.criterion)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return lengths


def _window_sizes(lengths: Tensor, delta: int | None) -> Tensor:
    """Returns how many tokens lie within `delta` of each, itself included. [B] -> [B, N], 0 at the pads."""
    before = torch.arange(int(lengths.max()))
    after, reach = lengths.unsqueeze(1) - 1 - before, len(before) if delta is None else delta
    return (before.clamp_max(reach) + 1 + after.clamp_max(reach)) * (after >= 0)
