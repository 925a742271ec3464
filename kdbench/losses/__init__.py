"""Distillation losses as plain functions, for use in any training loop.

The student comes first in every signature. Each function computes in fp32 or better, also under
autocast, and sends no gradient to the teacher. `mask` is [B, N] and true (or 1) at real tokens;
`mask=None` counts every position.
"""

from kdbench.losses.ckd import layer_angle, layer_pair, word_angle, word_pair
from kdbench.losses.soft import soft_target

__all__ = ["layer_angle", "layer_pair", "soft_target", "word_angle", "word_pair"]
