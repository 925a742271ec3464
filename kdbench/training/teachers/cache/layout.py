"""How a summary is stored without its padding. It is found by trying the term on made-up features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from io import BytesIO
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils import _pytree as pytree

from kdbench.digests import digest_values
from kdbench.errors import first_line
from kdbench.features import Features, HeadSpec, ModelShape
from kdbench.models.feature_model import MASKED_LOGIT
from kdbench.terms.catalog import is_foreign
from kdbench.terms.weighted import WeightedTerm
from kdbench.transfer import to_device, wants_pinned

_PROBE_LENGTHS = (5, 7)


class NotCacheableError(Exception):
    """The teacher's summaries cannot be cached. The message says why it must run live."""


@dataclass(frozen=True)
class Field:
    """One tensor of a summary."""

    shape: tuple[int | None, ...]  # of one example; None along its tokens
    dtype: torch.dtype
    filler: float  # its value at the pads

    def shape_at(self, length: int) -> tuple[int, ...]:
        return tuple(length if size is None else size for size in self.shape)

    def region(self, length: int) -> tuple[slice, ...]:
        return tuple(map(slice, self.shape_at(length)))

    def sizes(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        fixed = prod(size for size in self.shape if size is not None)
        return self.dtype.itemsize * fixed * lengths ** self.shape.count(None)

    def padded(self, values: Tensor, lengths: NDArray[np.int64], device: torch.device) -> Tensor:
        """Pads the examples' values, which lie end to end on the CPU, to [B, ...] on the device."""
        values, longest = to_device(values, device), int(lengths.max())
        shape = (len(lengths), *self.shape_at(longest))
        if values.numel() == prod(shape):
            return values.view(shape)
        padded = values.new_full(shape, self.filler)
        if device.type == "cpu":  # where whole slices are copied much faster than masked elements
            pieces = values.split((self.sizes(lengths) // self.dtype.itemsize).tolist())
            for example, piece, length in zip(padded, pieces, lengths.tolist(), strict=True):
                example[self.region(length)] = piece.view(self.shape_at(length))
            return padded
        real = to_device(torch.from_numpy(np.arange(longest) < lengths[:, None]), device)  # [B, N]
        axes = range(len(self.shape))
        along_tokens = (
            real.view(len(lengths), *(longest if other == axis else 1 for other in axes))
            for axis in axes
            if self.shape[axis] is None
        )
        return padded.masked_scatter_(reduce(torch.logical_and, along_tokens), values)


@dataclass(frozen=True)
class Unpadded:
    """A batch's summary as it is stored, on the CPU."""

    values: list[Tensor]  # for each field, its examples end to end
    lengths: NDArray[np.int64]  # [B]
    examples: list[tuple[memoryview, ...]]  # for each example, its bytes within each of `values`


@dataclass(frozen=True)
class Layout:
    """The tensors of a summary and their nesting, by which it is turned into bytes and back."""

    fields: tuple[Field, ...]
    nesting: pytree.TreeSpec
    probe: str  # tells apart the states of a user's term, such as a buffer that is drawn with the run's seed

    def sizes(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the number of bytes of each example."""
        return sum((field.sizes(lengths) for field in self.fields), np.zeros_like(lengths))

    def to_bytes(self, summary: Any, lengths: list[int]) -> list[bytes]:
        """Returns the bytes of each example of a batch's summary, without its padding."""
        tensors = [tensor.cpu() for tensor in pytree.tree_leaves(summary)]
        if [tensor.shape[1:] for tensor in tensors] != [
            field.shape_at(max(lengths)) for field in self.fields
        ]:
            raise NotCacheableError("a summary's shape does not simply follow the number of tokens")

        def unpadded(field: Field, tensor: Tensor, length: int) -> bytes:
            values = tensor[field.region(length)].to(field.dtype).flatten().contiguous()
            return values.view(torch.uint8).numpy().tobytes()

        return [
            b"".join(
                unpadded(field, tensor[index], length)
                for field, tensor in zip(self.fields, tensors, strict=True)
            )
            for index, length in enumerate(lengths)
        ]

    def from_bytes(self, examples: list[bytes], lengths: NDArray[np.int64]) -> Any:
        """Returns the batch's summary on the CPU, padded to its longest."""
        cpu = torch.device("cpu")
        batch = self.allocate(lengths, cpu)
        for content, buffers in zip(map(BytesIO, examples), batch.examples, strict=True):
            for buffer in buffers:
                content.readinto(buffer)
        return self.padded(batch, cpu)

    def allocate(self, lengths: NDArray[np.int64], device: torch.device) -> Unpadded:
        """Returns memory to read a batch into, from which it can be copied straight to the device."""
        values, by_field = [], []
        for field in self.fields:
            ends = field.sizes(lengths).cumsum().tolist()
            raw = torch.empty(ends[-1], dtype=torch.uint8, pin_memory=wants_pinned(device))
            memory = raw.numpy().data
            values.append(raw.view(field.dtype))
            by_field.append([memory[start:end] for start, end in pairwise([0, *ends])])
        return Unpadded(values, lengths, list(zip(*by_field, strict=True)))

    def padded(self, batch: Unpadded, device: torch.device) -> Any:
        """Returns the batch's summary on the device. Only the real tokens' values travel there."""
        pairs = zip(self.fields, batch.values, strict=True)
        tensors = [field.padded(values, batch.lengths, device) for field, values in pairs]
        return pytree.tree_unflatten(tensors, self.nesting)


@torch.enable_grad()
def find_layout(term: WeightedTerm, teacher: ModelShape, head: HeadSpec, device: torch.device) -> Layout:
    """Returns the layout of a term's summary. Its token axes are those that grow with the texts."""

    def try_out(*lengths: int) -> list[Any]:
        try:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                return [term.module.summarize(_made_up(term, teacher, head, n, device)) for n in lengths]
        except Exception as error:  # a user's term may need longer texts, say
            cause = f"{term.name} cannot summarise short texts ({first_line(error)})"
            raise NotCacheableError(cause) from error

    (short, nesting), (long, _) = map(pytree.tree_flatten, try_out(*_PROBE_LENGTHS))
    if not short or not all(
        isinstance(leaf, Tensor) and leaf.shape[:1] == (3,) and leaf.numel() for leaf in short
    ):
        raise NotCacheableError(f"the summary of {term.name} is not made of tensors with one row an example")
    if any(leaf.requires_grad for leaf in short) or _follows_parameters(
        term, short, lambda: try_out(_PROBE_LENGTHS[0])
    ):
        raise NotCacheableError(f"the summary of {term.name} depends on parameters that are trained")
    fields = []
    for first, second in zip(short, long, strict=True):
        sizes = list(zip(first.shape[1:], second.shape[1:], strict=True))
        if any(pair[0] != pair[1] and pair != _PROBE_LENGTHS for pair in sizes):
            raise NotCacheableError(
                f"the summary of {term.name} has an axis that mixes tokens with other things"
            )
        shape = tuple(size if size == other else None for size, other in sizes)
        fields.append(Field(shape, first.dtype, first[-1].flatten()[-1].item() if None in shape else 0))
    return Layout(
        tuple(fields),
        nesting,
        digest_values([leaf.tolist() for leaf in short] if is_foreign(term.module) else None),
    )


def _follows_parameters(term: WeightedTerm, summary: list[Tensor], summarize: Callable[[], Any]) -> bool:
    """Whether the summary moves with the term's trained parameters, as it may although it is detached."""
    trained = [parameter for parameter in term.module.parameters() if parameter.requires_grad]
    if not (trained and term.weight and is_foreign(term.module)):
        return False
    originals, generator = [parameter.data for parameter in trained], torch.Generator().manual_seed(0)
    try:
        for parameter in trained:
            parameter.data = parameter.data + torch.rand(parameter.shape, generator=generator).to(parameter)
        return not all(map(torch.equal, summary, pytree.tree_leaves(summarize())))
    finally:
        for parameter, original in zip(trained, originals, strict=True):
            parameter.data = original


def _made_up(
    term: WeightedTerm, teacher: ModelShape, head: HeadSpec, length: int, device: torch.device
) -> Features:
    """Returns random features of three examples, the last of them padded."""
    mask = torch.arange(length) < torch.tensor([[length], [length], [length - 2]])
    layers = len(term.layers.teacher)

    def states(width: int) -> Tensor:
        return (torch.randn(3, layers, length, width if layers else 0) * mask[:, None, :, None]).to(device)

    outputs, logit_mask = len(head.output_names), mask.unsqueeze(1) if head.per_token else None
    if logit_mask is None:
        logits = torch.randn(3, outputs)
    else:
        logits, logit_mask = (
            torch.randn(3, outputs, length).where(logit_mask, MASKED_LOGIT),
            logit_mask.to(device),
        )
    kinds = ("query", "key", "value") if term.needs.attention else ()
    attention: dict[str, Any] = {kind: states(teacher.attention_width or teacher.width) for kind in kinds}
    return Features(
        mask.to(device),
        logits.to(device),
        states(teacher.width),
        heads=teacher.heads,
        logit_mask=logit_mask,
        **attention,
    )
