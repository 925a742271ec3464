"""Lays a batch's examples end to end in a few rows, so that almost no padding is computed.

The batch keeps its examples: sorting by length would change every loss that relates them.
R rows of T slots each.
"""

import heapq
from dataclasses import dataclass

import torch
from torch import Tensor

from kdbench.features import Tokens

# A row as long as the model is wide costs about this much more a token, for its attention.
_ATTENTION_COST = 0.7
_ROW_LENGTHS_TO_TRY = (1, 1.2, 1.5, 2, 3)  # in units of the longest example


@dataclass(frozen=True)
class Packing:
    """A batch laid out in R rows of T slots."""

    slots: Tensor  # [B, N]: where each real token lies in the flattened rows
    ids: Tensor  # [R, T]
    types: Tensor | None  # [R, T]
    positions: Tensor  # [R, T], from 0 in each example
    examples: Tensor  # [R, T]: whose token each slot holds; -1 in unused slots


def pack(tokens: Tokens, width: int) -> Packing:
    """Packs a batch into the rows that are cheapest for a model of that `width`."""
    lengths = tokens.attention_mask.sum(1).tolist()
    counts = {max(1, round(sum(lengths) / (max(lengths) * factor))) for factor in _ROW_LENGTHS_TO_TRY}

    def cost(layout: tuple[int, int, list[int]]) -> float:
        rows, row_length, _ = layout
        return rows * row_length * (1 + _ATTENTION_COST * row_length / width)

    return _lay_out(tokens, *min((_balance(lengths, count) for count in sorted(counts)), key=cost))


def pack_in_one_row(tokens: Tokens) -> Packing:
    """Packs a batch in order and with no unused slot, for attention that is told where the examples end."""
    lengths = tokens.attention_mask.sum(1)
    return _lay_out(tokens, 1, int(lengths.sum()), (lengths.cumsum(0) - lengths).tolist())


def _lay_out(tokens: Tokens, rows: int, row_length: int, starts: list[int]) -> Packing:
    positions = torch.arange(tokens.attention_mask.shape[1]).expand_as(tokens.attention_mask)
    slots = torch.tensor(starts).unsqueeze(1) + positions

    def laid_out(values: Tensor, filler: int = 0) -> Tensor:
        flat = torch.full((rows * row_length,), filler)
        flat[slots[tokens.attention_mask]] = values[tokens.attention_mask]
        return flat.view(rows, row_length)

    examples = torch.arange(len(starts)).unsqueeze(1).expand_as(tokens.attention_mask)
    types = None if tokens.token_type_ids is None else laid_out(tokens.token_type_ids)
    return Packing(slots, laid_out(tokens.input_ids), types, laid_out(positions), laid_out(examples, -1))


def _balance(lengths: list[int], rows: int) -> tuple[int, int, list[int]]:
    """Puts each example, longest first, into the emptiest row. Returns R, T and each one's first slot."""
    filled = [(0, row) for row in range(rows)]
    starts = {}
    for example in sorted(range(len(lengths)), key=lambda example: -lengths[example]):
        used, row = filled[0]
        starts[example] = (row, used)
        heapq.heapreplace(filled, (used + lengths[example], row))
    row_length = max(filled)[0]
    return rows, row_length, [row * row_length + used for _, (row, used) in sorted(starts.items())]
