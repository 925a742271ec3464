"""The base of the terms that compare hidden states one pair of layers at a time."""

from typing import Literal

import torch
from torch import Tensor

from kdbench.features import Batch, Features
from kdbench.losses.numerics import masked_mean
from kdbench.terms.base import Needs, Term
from kdbench.terms.layer_maps import LayerMap

# What stands for an example: all of its tokens, its first token (in GPT-2 the last), or their mean.
Tokens = Literal["all", "first", "mean"]
OverLayers = Literal["mean", "sum"]
# `always` projects the student's states at equal widths too.
Project = Literal["auto", "always"]


class StatesTerm(Term):
    """A term that compares hidden states layer by layer. A subclass implements `compare`."""

    def __init__(
        self,
        layers: LayerMap,
        tokens: Tokens = "all",
        over_layers: OverLayers = "mean",
        project: Project | None = None,
        couples_examples: bool = False,
        min_examples: int = 1,
    ) -> None:
        """Sets `needs` from the options. `project` is None for a loss that takes any two widths."""
        super().__init__()
        self.tokens: Tokens = tokens
        self.over_layers = over_layers
        self.needs = Needs(
            layers=layers,
            shared_tokenizer=tokens == "all",
            equal_widths=project is not None,
            projection=project == "always",
            couples_examples=couples_examples,
            min_examples=min_examples,
        )

    def compare(self, student: Tensor, teacher: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        """Returns the loss of one pair of layers. student, teacher: [B, N, D]. mask: [B, N]."""
        raise NotImplementedError

    def summarize(self, features: Features) -> Tensor:
        return select_tokens(features, self.tokens)[0]

    def summary_settings(self) -> object:
        return self.tokens

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        states, mask = select_tokens(student, self.tokens)
        pairs = zip(states.unbind(1), summary.unbind(1), strict=True)
        values = torch.stack([self.compare(layer, target, mask, batch) for layer, target in pairs])
        return values.sum() if self.over_layers == "sum" else values.mean()


def select_tokens(features: Features, tokens: Tokens) -> tuple[Tensor, Tensor]:
    """Returns the states [B, L, N, D] and their mask [B, N], where N is 1 for `first` and `mean`."""
    if tokens == "all":
        return features.hidden, features.mask
    if tokens == "first":
        return features.sentence.unsqueeze(2), features.mask[:, :1]
    mean = masked_mean(features.hidden, features.mask[:, None, :, None], 2)
    return mean.unsqueeze(2), features.mask.any(1, keepdim=True)
