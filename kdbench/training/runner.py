"""Runs a model on rows of the training set."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.func import functional_call
from transformers import PreTrainedModel

from kdbench.features import Features
from kdbench.models.activations import Activations
from kdbench.models.feature_model import FeatureModel
from kdbench.tasks.tokenization import TokenizedSplit
from kdbench.terms.base import Needs
from kdbench.training.backend.devices import AUTOCAST
from kdbench.training.spec import RunSpec
from kdbench.transfer import to_device

FeatureRequest = tuple[tuple[int, ...], Needs]  # a term's layers of this model, and its needs


@dataclass(frozen=True)
class ModelRunner:
    """A model together with the training set in its own tokens, so that a batch is just row numbers."""

    network: FeatureModel
    inputs: TokenizedSplit
    padded_length: int | None = None  # set under `padding=include`

    def lengths(self, rows: Tensor) -> Tensor:
        """Returns the number of positions that count [B] in each of the examples `rows` [B]."""
        if self.padded_length is not None:
            return torch.full_like(rows, self.padded_length)
        return torch.from_numpy(self.inputs.lengths[rows.numpy()])

    def features(self, rows: Tensor, requests: Sequence[FeatureRequest]) -> list[Features]:
        """Returns the features that each term requests, from one forward pass that keeps nothing else."""
        attention = {layer for layers, needs in requests if needs.attention for layer in layers}
        activations = self.forward(rows, any(layers for layers, _ in requests), attention)
        return [activations.features(layers, needs.attention) for layers, needs in requests]

    def input_ids(self, rows: Tensor) -> Tensor:
        """Returns the token ids [B, N] of the examples `rows` [B], on the model's device."""
        return to_device(self.inputs.tokens(rows, self.padded_length).input_ids, self.network.device)

    def forward(
        self,
        rows: Tensor,
        output_hidden_states: bool = False,
        attention: Collection[int] = (),
        weights: dict[str, Tensor] | None = None,
    ) -> Activations:
        """Runs the model on the examples `rows` [B]. `weights` replace its parameters for this call."""
        tokens, count_padding = self.inputs.tokens(rows, self.padded_length), self.padded_length is not None
        inputs = (tokens, output_hidden_states, count_padding, attention)
        activations: Activations = (
            functional_call(self.network, weights, inputs) if weights else self.network(*inputs)
        )
        return activations


def feature_model(model: PreTrainedModel, spec: RunSpec, device: torch.device) -> FeatureModel:
    """Returns the model on the device, set to run with the run's packing, precision and attention."""
    speed, autocast = spec.context.speed, AUTOCAST[spec.context.hardware.precision]
    return FeatureModel(model, speed.pack, autocast, varlen=speed.attention == "varlen").to(device)
