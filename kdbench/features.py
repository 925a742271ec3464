"""What passes between tasks, models and terms.

B examples, N positions, L aligned layers, D width, C classes.
Layer 0 is the embedding output; layer l is the output of block l.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class ModelShape:
    """A model's size, known from its config alone."""

    layers: int
    width: int
    heads: int


@dataclass(frozen=True)
class Tokens:
    """One model's input for a batch, padded on the right, on the CPU."""

    ids: Tensor  # [B, N]
    types: Tensor | None  # [B, N]: which text of a pair. None if the tokenizer marks none
    mask: Tensor  # [B, N], True at real tokens


@dataclass(frozen=True)
class Batch:
    """The training examples of one forward pass."""

    rows: Tensor  # [B]: positions in the training set, on the CPU
    labels: Tensor  # [B]: class ids, or scores


def _nothing() -> Tensor:
    return torch.empty(0)


@dataclass(frozen=True)
class Features:
    """What a model hands to a term: only the layers that the term asked for, in fp32 or better."""

    mask: Tensor  # [B, N], True at the positions that count
    logits: Tensor  # [B, C]; C is 1 for regression
    hidden: Tensor  # [B, L, N, D], zero where `mask` is False. L is 0 for a term with no layers
    # Each [B, L, N, D], before the split into heads and before any dropout. Empty unless asked for.
    query: Tensor = field(default_factory=_nothing)
    key: Tensor = field(default_factory=_nothing)
    value: Tensor = field(default_factory=_nothing)
    heads: int = 1
    real: Tensor | None = None  # [B, N]: the real tokens, where `mask` counts pads too; else None
    _derived: dict[Hashable, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    def once(self, key: Hashable, compute: Callable[[], Tensor]) -> Tensor:
        """`compute()`, shared by all the terms that derive the same thing from these features."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]
