"""Gradient checkpointing: blocks keep only their inputs, and run again in the backward pass.

The switch in transformers would also recompute the last block, and without the hooks that spare it most
tokens. That block's activations are the first to be needed again, so keeping them costs little.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers import Cache

from kdbench.models.feature_model import FeatureModel


def recompute_blocks(network: FeatureModel) -> None:
    """Checkpoints all layers but the last, in training. Dropout draws the same masks again."""
    depth, calls = network.shape.layers, 0  # counted, since one block may serve as every layer

    def restart(*_: object) -> None:
        nonlocal calls
        calls = 0

    def run(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal calls
        calls += 1
        if calls >= depth or not (network.training and torch.is_grad_enabled()):
            return forward(*args, **kwargs)
        bound = partial(forward, **{key: _uncached(value) for key, value in kwargs.items()})
        # Its check of shapes takes two nested tensors of the same lengths for different.
        return checkpoint(bound, *map(_uncached, args), use_reentrant=False, determinism_check="none")

    network.register_forward_pre_hook(restart)
    for block in network.blocks:
        vars(block)["forward"] = partial(run, block.forward)


def _uncached(argument: Any) -> Any:
    """Drops a decoder's cache, to which a second pass would add its keys again."""
    return None if isinstance(argument, Cache) else argument
