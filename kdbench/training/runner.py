"""A model with the training set in its own tokens."""

from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor
from torch.func import functional_call

from kdbench.models.activations import Activations
from kdbench.models.feature_model import Network
from kdbench.tasks.tokenization import Encoded


@dataclass(frozen=True)
class Reader:
    network: Network
    inputs: Encoded
    padded_length: int | None = None  # set under `padding=include`

    def read(
        self,
        rows: Tensor,
        states: bool = False,
        attention: Collection[int] = (),
        weights: dict[str, Tensor] | None = None,
    ) -> Activations:
        """`weights` stand in for the network's own. `Network.forward` explains the rest."""
        inputs = (
            self.inputs.tokens(rows, self.padded_length),
            states,
            self.padded_length is not None,
            attention,
        )
        activations: Activations = (
            functional_call(self.network, weights, inputs) if weights else self.network(*inputs)
        )
        return activations
