"""Distillation losses as plain functions, for use in any training loop.

The student comes first in every signature. Each function computes in fp32 or better, also under
autocast, and sends no gradient to the teacher. `mask` is [B, N] and true (or 1) at real tokens;
`mask=None` counts every position.
"""

from kdbench.losses.attention import attention_kl, attention_mse, attention_scores
from kdbench.losses.ckd import layer_angle, layer_pair, word_angle, word_pair
from kdbench.losses.fcd import sample_correlation, token_correlation
from kdbench.losses.fsd import global_structure, intra_cka, local_cka
from kdbench.losses.knn import intra_class_knn
from kdbench.losses.matching import hidden_cosine, hidden_mse, patient
from kdbench.losses.rkd import rkd_angle, rkd_distance
from kdbench.losses.soft import soft_target
from kdbench.losses.unit_mapping import one_to_one

__all__ = [
    "attention_kl",
    "attention_mse",
    "attention_scores",
    "global_structure",
    "hidden_cosine",
    "hidden_mse",
    "intra_cka",
    "intra_class_knn",
    "layer_angle",
    "layer_pair",
    "local_cka",
    "one_to_one",
    "patient",
    "rkd_angle",
    "rkd_distance",
    "sample_correlation",
    "soft_target",
    "token_correlation",
    "word_angle",
    "word_pair",
]
