"""One rank's share of a batch, and how the ranks' shares give a term the value of the whole batch.

Each rank runs the models on its own examples. A term then gets its value in one of two ways:

- By default the features are gathered, and every rank computes the term on the whole batch. That is right for
  any term. No gradient travels back, since each rank has the whole loss, and so that of its own features.
- A term that is a weighted mean over examples says so in `Term.example_weights`. Each rank computes it on its
  own examples, and weighs it by their share. That spares the traffic, the memory and the repeated work.

The ranks' gradients are averaged, so what only one rank contributes is multiplied by their number.
B examples, of which a rank has b. N positions.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from kdbench.errors import UserError
from kdbench.features import Batch, Features
from kdbench.models.feature_model import MASKED_LOGIT
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.backend.devices import reseed
from kdbench.training.distributed.group import Group, all_gather
from kdbench.transfer import to_device

# The tensors of `Features`, each with the axes along which it grows with the batch's longest text.
_TOKEN_AXES = {
    "mask": (1,),
    "logits": (2,),  # where each token has some
    "hidden": (2,),
    "query": (2,),
    "key": (2,),
    "value": (2,),
    "real": (1,),
    "sentence_at": (),
    "logit_mask": (2,),
    "scores": (3, 4),
}


class Share:
    """The share of the only rank, which is the whole batch, and the base of `PartOfBatch`."""

    def own(self, values: Tensor) -> Tensor:
        """Returns this rank's examples [b, ...] of the batch's [B, ...]."""
        return values

    def rows_for(self, term: WeightedTerm, rows: Tensor) -> Tensor:
        """Returns those of the batch's rows that the term sees on this rank."""
        return rows

    def batch_for(self, term: WeightedTerm, batch: Batch) -> Batch:
        """Returns the batch as the term sees it on this rank."""
        return batch

    def features_for(
        self, terms: Sequence[WeightedTerm], own: list[Features], lengths: Tensor
    ) -> list[Features]:
        """Returns each term's features, from those of this rank's examples.

        `lengths` [B] are the numbers of positions in the model that gave them.
        """
        return own

    def weigh(self, term: WeightedTerm, value: Tensor) -> Tensor:
        """Returns a term's value so that the mean over the ranks is the whole batch's."""
        return value

    def own_draws(self, device: torch.device) -> AbstractContextManager[None]:
        """Gives this rank its own dropout within it. The draws after it are the same on all ranks."""
        return nullcontext()


WHOLE = Share()


def share_of(group: Group, lengths: Tensor) -> Share:
    """Returns this rank's share of a batch whose examples have those numbers of tokens [B]."""
    return PartOfBatch(group, lengths) if group.size > 1 else WHOLE


@dataclass(frozen=True)
class PartOfBatch(Share):
    """The share of one of several ranks.

    A rank that has no example, in a short last batch, runs another's at the weight 0. So all ranks make the
    same calls.
    """

    group: Group
    lengths: Tensor  # [B], on the CPU

    def own(self, values: Tensor) -> Tensor:
        return values.index_select(0, to_device(self._run, values.device))

    def rows_for(self, term: WeightedTerm, rows: Tensor) -> Tensor:
        return self.own(rows) if term.is_mean else rows

    def batch_for(self, term: WeightedTerm, batch: Batch) -> Batch:
        if not term.is_mean:
            return batch
        raw_labels = None if batch.raw_labels is None else self.own(batch.raw_labels)
        return replace(batch, rows=self.own(batch.rows), labels=self.own(batch.labels), raw_labels=raw_labels)

    def features_for(
        self, terms: Sequence[WeightedTerm], own: list[Features], lengths: Tensor
    ) -> list[Features]:
        whole: dict[int, Any] = {}  # by the id of what it stands for, since terms share features and tensors

        def gathered(features: Features) -> Features:
            tensors = {name: getattr(features, name) for name in _TOKEN_AXES}
            tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None and len(tensor)}
            for name, tensor in tensors.items():
                if id(tensor) not in whole:
                    padded = _padded(name, tensor, int(lengths.max()))
                    whole[id(tensor)] = _Gather.apply(padded, self)  # type: ignore[no-untyped-call]
            joined = replace(features, **{name: whole[id(tensor)] for name, tensor in tensors.items()})
            return cast(Features, whole.setdefault(id(features), joined))

        return [each if term.is_mean else gathered(each) for term, each in zip(terms, own, strict=True)]

    def weigh(self, term: WeightedTerm, value: Tensor) -> Tensor:
        if not term.is_mean:
            return value
        weights = term.module.example_weights(self.lengths)
        if not isinstance(weights, Tensor) or weights.shape != self.lengths.shape:
            raise UserError(
                f"example_weights of the term {term.name} must return one weight an example, [B]."
            )
        own, total = float(weights[self._dealt[self.group.rank]].sum()), float(weights.sum())
        return value * (self.group.size * own / total if total else 1)

    @contextmanager
    def own_draws(self, device: torch.device) -> Iterator[None]:
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            reseed(device, torch.initial_seed(), "rank", self.group.rank)
            yield

    @cached_property
    def _dealt(self) -> list[list[int]]:
        """Each rank's examples. Dealing them by length, to and fro, gives the ranks about equal work."""
        size = self.group.size
        dealt: list[list[int]] = [[] for _ in range(size)]
        for turn, example in enumerate(self.lengths.argsort(descending=True, stable=True).tolist()):
            lap, place = divmod(turn, size)
            dealt[size - 1 - place if lap % 2 else place].append(example)
        return [sorted(examples) for examples in dealt]

    @cached_property
    def _run(self) -> Tensor:
        """The examples [b] that this rank runs."""
        return torch.tensor(self._dealt[self.group.rank] or [int(self.lengths.argmin())])

    def join(self, own: Tensor) -> Tensor:
        """Returns the whole batch's values [B, ...] from each rank's [b, ...]."""
        most = max(map(len, self._dealt))
        places = torch.empty(len(self.lengths), dtype=torch.long)
        for rank, examples in enumerate(self._dealt):
            places[examples] = rank * most + torch.arange(len(examples))
        filled = torch.cat([own, own.new_zeros(most - len(own), *own.shape[1:])])
        return all_gather(filled).flatten(0, 1).index_select(0, to_device(places, own.device))

    def own_gradient(self, gradient: Tensor) -> Tensor:
        return self.own(gradient) * (self.group.size if self._dealt[self.group.rank] else 0)


class _Gather(torch.autograd.Function):
    """A gather whose result every rank uses alike, so that its backward pass needs no other rank."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, share: PartOfBatch) -> Tensor:
        ctx.share = share
        return share.join(own)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.share.own_gradient(gradient), None


def _padded(name: str, tensor: Tensor, longest: int) -> Tensor:
    """Pads a tensor of `Features` to that many positions, as a model would have."""
    widths = [0, 0] * tensor.ndim  # from the last axis to the first
    for axis in (axis for axis in _TOKEN_AXES[name] if axis < tensor.ndim):
        widths[-2 * axis - 1] = longest - tensor.shape[axis]
    return functional.pad(tensor, widths, value=MASKED_LOGIT * (name == "logits")) if any(widths) else tensor
