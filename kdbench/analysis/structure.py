"""The diagnostics on hidden states.

K batches of B examples, L layers with the embedding's, N positions, D width.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import get_args

import torch
from torch import Tensor

from kdbench.features import Features
from kdbench.losses import fcd
from kdbench.losses.fsd import gram_of_rows
from kdbench.losses.geometry import cosine_matrix, unit_vectors
from kdbench.losses.numerics import all_rows, zero_pads
from kdbench.losses.relation_difference import (
    Relation,
    example_relations,
    inter_difference,
    intra_difference,
    relations,
)
from kdbench.terms.states import select_tokens

_FSD_LAYER = -2  # FSD takes the penultimate block


def cka(rows: Tensor, columns: Tensor) -> Tensor:
    """Returns the linear CKA of each pair of centred Gram matrices: [M, P, P], [Q, P, P] -> [M, Q]."""
    return unit_vectors(rows.flatten(1).double()) @ unit_vectors(columns.flatten(1).double()).T


def noise_cka(student: Features, teacher: Features) -> float:
    """Returns the CKA that a student would reach that knew only the lengths of a batch's texts."""
    states = student.hidden[:, _FSD_LAYER]
    noise = torch.randn(states.shape, generator=torch.Generator().manual_seed(0)).to(states.device)
    grams = (
        gram_of_rows(hidden)[None]
        for hidden in (zero_pads(noise, student.mask), teacher.hidden[:, _FSD_LAYER])
    )
    return float(cka(*grams))


def intra_class_similarity(points: Tensor, labels: Tensor) -> float:
    """Returns the mean cosine of `points` [B, F] to their class in the batch, themselves included.

    See KNN's section 2.
    """
    is_same = labels.unsqueeze(0) == labels.unsqueeze(1)
    return float(((cosine_matrix(points, all_rows(points)) * is_same).sum(1) / is_same.sum(1)).mean())


def token_maps(states: Tensor) -> dict[str, list[list[float]]]:
    """Returns the products of one example's tokens [N, D] under each normalisation, as in FCD's Figure 5."""
    points = states[None, None].double()
    return {
        normalization: fcd.relations(points, all_rows(points), "mse", normalization)[0, 0].tolist()
        for normalization in get_args(fcd.Normalization)
    }


@dataclass
class Trace:
    """What is kept of one model's batches."""

    grams: list[Tensor] = field(default_factory=list)  # each [B, B]
    means: list[Tensor] = field(default_factory=list)  # each [B, L, D]
    similarity: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, features: Features, classes: Tensor | None) -> None:
        self.grams.append(gram_of_rows(features.hidden[:, _FSD_LAYER]))
        self.means.append(select_tokens(features, "mean")[0][:, :, 0])
        if classes is not None:
            last = {"all tokens": features.hidden[:, -1].flatten(1), "first token": features.sentence[:, -1]}
            for name, points in last.items():
                self.similarity[name].append(intra_class_similarity(points, classes))

    def layer_grams(self) -> Tensor:
        """Returns each layer's Gram matrix over the examples' mean tokens: [L, K·B, K·B]."""
        return torch.stack([gram_of_rows(layer) for layer in torch.cat(self.means).split(1, 1)])

    def mean_similarity(self) -> dict[str, float]:
        return {name: fmean(values) for name, values in self.similarity.items()}


def relation_differences(student: Features, teacher: Features, shares_tokens: bool) -> dict[str, float]:
    """Returns the relation differences of one batch.

    Tokens can be paired only if both models read the same.
    """
    found, sides = {}, [(side.hidden[:, _FSD_LAYER], side.mask) for side in (student, teacher)]
    for relation in get_args(Relation):
        if shares_tokens:
            of_student, of_teacher = (relations(*side, relation) for side in sides)
            found[f"intra_{relation}"] = float(intra_difference(of_student, of_teacher, student.mask))
        found[f"inter_{relation}"] = float(
            inter_difference(*(example_relations(*side, relation) for side in sides))
        )
    return found
