"""Losses on self-attention: TinyBERT's (Jiao et al., 2020) and MiniLM's (Wang et al., 2020, 2021).

student, teacher: scores [B, L, H, N, N] before the softmax, as `attention_scores` gives them.
mask: [B, N], the positions that count. keys: [B, N], those that can be attended to; `mask` unless given.
Both losses are means over layers and heads.
"""

import math

import torch
from torch import Tensor

from kdbench.losses.numerics import masked_kl, masked_mean, pair_mask, precise, token_mask


def attention_scores(queries: Tensor, keys: Tensor, heads: int) -> Tensor:
    """Returns QK'/√d for each of `heads` equal slices of the width. [B, L, N, D] each -> [B, L, H, N, N]."""
    dtype = torch.promote_types(queries.dtype, torch.float32)
    queries, keys = (x.to(dtype).unflatten(-1, (heads, -1)).transpose(-3, -2) for x in (queries, keys))
    with torch.autocast(queries.device.type, enabled=False):
        return queries / math.sqrt(queries.shape[-1]) @ keys.mT


@precise
def attention_kl(
    student: Tensor, teacher: Tensor, mask: Tensor | None = None, keys: Tensor | None = None
) -> Tensor:
    """Returns KL(teacher || student) between each query's softmaxes over the keys, averaged over queries."""
    counted, compared = _masks(student, mask, keys)
    return masked_mean(masked_kl(student, teacher, compared), counted[:, None, None])


@precise
def attention_mse(
    student: Tensor, teacher: Tensor, mask: Tensor | None = None, keys: Tensor | None = None
) -> Tensor:
    """Returns the mean squared difference of the scores, over pairs of counted positions.

    A key that is not attended to adds 0.
    """
    counted, compared = _masks(student, mask, keys)
    return masked_mean((student - teacher).where(compared, 0).square(), pair_mask(counted)[:, None, None])


def _masks(scores: Tensor, mask: Tensor | None, keys: Tensor | None) -> tuple[Tensor, Tensor]:
    """Returns the masks of the queries [B, N], and of the scores that are compared [B, 1, 1, N, N]."""
    counted = token_mask(mask, scores)
    attended = counted if keys is None else keys.bool()
    return counted, (counted.unsqueeze(-1) & attended.unsqueeze(-2))[:, None, None]
