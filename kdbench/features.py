"""The data classes that pass between tasks, models and terms.

B examples, N positions, L aligned layers, D width, C classes.
Layer 0 is the embedding output; layer l is the output of block l.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

ProblemType = Literal["regression", "single_label_classification", "multi_label_classification"]
UNSEEN_SCORE = -1e9  # the attention score of a key that a query cannot see


@dataclass(frozen=True)
class ModelShape:
    """A model's number of blocks, hidden width and attention heads, known from its config alone."""

    layers: int
    width: int
    heads: int
    attention_width: int | None = None  # of Q, K and V, where it is not `width`
    origins: tuple[int, ...] | None = None  # of a student cut from its teacher: the layer there of each block
    has_own_scores: bool = False  # relative positions or windows enter its attention: see `Features.scores`


@dataclass(frozen=True)
class HeadSpec:
    """The head that a kind of task needs on a model. It is all that `models/` knows of the task."""

    auto_class: str  # its name in transformers, such as AutoModelForSequenceClassification
    problem_type: ProblemType | None  # for the model's config
    output_names: tuple[str, ...]  # likewise, as `id2label`
    classes: tuple[str, ...] | None = None  # where the outputs are classes, which heads may order differently
    logit_names: tuple[str, ...] = ("logits",)  # the fields of the stock model's output
    per_token: bool = False  # it reads every token, and not one for the whole text


@dataclass(frozen=True)
class Tokens:
    """One model's input for a batch, padded on the right, on the CPU."""

    input_ids: Tensor  # [B, N]
    token_type_ids: Tensor | None  # [B, N]: which text of a pair. None if the tokenizer marks none
    attention_mask: Tensor  # [B, N], True at real tokens


@dataclass(frozen=True)
class Batch:
    """The training examples of one forward pass."""

    rows: Tensor  # [B]: positions in the training set, on the CPU
    # [B]: class ids, or scores. [B, 2] for spans: the first and the last token. [B, C] of 0 and 1 for several
    # labels. [B, W] for tags: -100 but at each word's first piece, where W is the longest training input
    labels: Tensor
    # [B]: the scores in the user's units, where `labels` and all logits are standardised. Else None.
    raw_labels: Tensor | None = None
    step: int = 0  # the steps taken before this one, over all phases
    progress: float = 0.0  # the share of this phase's steps that were taken before this one: 0 to below 1
    read_ids: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)  # rows -> `input_ids`

    @cached_property
    def input_ids(self) -> Tensor:
        """The student's token ids [B, N], on its device and padded as its `Features.mask` is.

        They are fetched on first use. A teacher with another tokenizer has read other ids.
        """
        if self.read_ids is None:
            raise ValueError("this batch was made without read_ids, so it has no token ids")
        return self.read_ids(self.rows)


def _nothing() -> Tensor:
    return torch.empty(0)


@dataclass(frozen=True)
class Features:
    """One model's outputs for a batch, as a term sees them.

    They hold only the layers that the term asked for in its `Needs`, in fp32 or better. B examples, L layers,
    N positions, D width, C classes.
    """

    mask: Tensor  # [B, N], True at the positions that count
    # [B, C]; C is 1 for regression. [B, 2, N] for spans and [B, C, N] for tags, with -1e9 at the pads
    logits: Tensor
    hidden: Tensor  # [B, L, N, D], zero where `mask` is False. L is 0 for a term with no layers
    # Each [B, L, N, D], with the heads side by side and before any dropout. Empty unless asked for.
    # Rotary positions are applied, and keys and values that heads share are repeated for each.
    query: Tensor = field(default_factory=_nothing)
    key: Tensor = field(default_factory=_nothing)
    value: Tensor = field(default_factory=_nothing)
    heads: int = 1
    real: Tensor | None = None  # [B, N]: the real tokens, where `mask` counts pads too; else None
    sentence_at: Tensor | None = None  # [B]: the token that a causal model's head reads. None: the first
    logit_mask: Tensor | None = None  # [B, 1, N]: the real tokens, where there are logits for each token
    # [B, L, H, N, N], with `query` and `key` where they alone do not give the attention scores. Else None.
    scores: Tensor | None = None
    _derived: dict[Hashable, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def sentence(self) -> Tensor:
        """The hidden states [B, L, D] of the token that the head reads, such as BERT's [CLS]."""
        if self.sentence_at is None:
            return self.hidden[:, :, 0]
        return self.hidden.take_along_dim(self.sentence_at[:, None, None, None], 2)[:, :, 0]

    @property
    def is_causal(self) -> bool:
        """Whether the model is a decoder, in which a token attends only to earlier ones."""
        return self.sentence_at is not None

    def once(self, key: Hashable, compute: Callable[[], Tensor]) -> Tensor:
        """Returns `compute()`, computed once for each `key` and shared by all terms with these features."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]
