"""Attention over examples that lie end to end in one row, through PyTorch's variable-length kernels."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

NAME = "kdbench_varlen"


@dataclass(frozen=True)
class Bounds:
    offsets: Tensor  # [B + 1], on the device
    # Known on the host, so that no kernel has to ask the device for them.
    shortest: int
    longest: int


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    example_bounds: Bounds | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """query, key, value: [1, H, T, d] -> [1, T, H, d]. A batch without bounds is an ordinary one."""
    if (bounds := example_bounds) is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)

    def by_example(vectors: Tensor) -> Tensor:
        nested = torch.nested.nested_tensor_from_jagged(
            vectors[0].transpose(0, 1), bounds.offsets, min_seqlen=bounds.shortest, max_seqlen=bounds.longest
        )
        return nested.transpose(1, 2)

    attended = functional.scaled_dot_product_attention(
        by_example(query),
        by_example(key),
        by_example(value),
        dropout_p=options["dropout"],
        scale=options["scaling"],
    )
    return attended.transpose(1, 2).values().unsqueeze(0), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, sdpa_mask)
