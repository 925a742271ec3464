"""FSD's relation differences (Eq. 12 and 13), which measure how far two models' structures lie apart.

student, teacher: [B, N, D], widths may differ. mask: [B, N].
"""

from typing import Literal

from torch import Tensor

from kdbench.losses.geometry import cosine_matrix, squared_distances
from kdbench.losses.numerics import all_rows, masked_mean, pair_mask, safe_sqrt, zero_pads

Relation = Literal["euclidean", "cosine"]


def relations(points: Tensor, members: Tensor, relation: Relation) -> Tensor:
    """Returns the distances or the cosines between points. [..., P, D] -> [..., P, P]."""
    if relation == "cosine":
        return cosine_matrix(points, members)
    return safe_sqrt(squared_distances(points, members))


def example_relations(states: Tensor, mask: Tensor, relation: Relation) -> Tensor:
    """Returns the relations [B, B] between the flattened examples."""
    rows = zero_pads(states, mask).flatten(1)
    return relations(rows, all_rows(rows), relation)


def inter_difference(student: Tensor, teacher: Tensor) -> Tensor:
    """Returns the mean absolute difference of two results of `example_relations` (Eq. 12)."""
    return (student - teacher).abs().mean()


def intra_difference(student: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
    """Returns the mean absolute difference of two results of `relations` between tokens (Eq. 13).

    Both are [B, N, N]. Pads do not count.
    """
    return masked_mean((student - teacher).abs(), pair_mask(mask), (1, 2)).mean()
