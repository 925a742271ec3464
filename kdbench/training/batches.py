"""Which examples each step sees, and how a model reads them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kdbench.features import Batch
from kdbench.models.network import Activations, Network
from kdbench.tasks.encoding import Encoded
from kdbench.training.devices import derive_seed
from kdbench.training.settings import Training


@dataclass(frozen=True)
class Reader:
    """A model with the training set in its own tokens."""

    network: Network
    inputs: Encoded
    padded_length: int | None = None  # set under `padding=include`

    def read(self, batch: Batch, states: bool = False) -> Activations:
        tokens = self.inputs.tokens(batch.rows, self.padded_length)
        activations: Activations = self.network(tokens, states, count_padding=self.padded_length is not None)
        return activations


class Batches:
    """The order depends on the seed and the epoch alone, so that any step can be resumed at."""

    def __init__(self, labels: Tensor, training: Training, device: torch.device) -> None:
        self._labels, self._training, self._device = labels, training, device
        self.steps_per_epoch = training.steps_per_epoch(len(labels))
        self.total_steps = training.total_steps(len(labels))
        self._epoch, self._order = -1, torch.empty(0)

    def at(self, step: int) -> list[Batch]:
        """The batches whose gradients a step averages. An epoch's last step takes what is left."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed(self._training.seed, "order", epoch))
            self._epoch, self._order = epoch, torch.randperm(len(self._labels), generator=generator)
        size = self._training.batch_size * self._training.train.accumulation
        chosen = self._order[position * size : (position + 1) * size]
        return [
            Batch(rows, self._labels[rows].to(self._device))
            for rows in chosen.split(self._training.batch_size)
        ]
