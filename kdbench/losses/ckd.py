"""Contextual Knowledge Distillation (Park et al., 2021): relations between words, and between layers.

student, teacher: [B, L, N, D], widths may differ. mask: [B, N].
The word losses (Eq. 3) relate the tokens within a layer; the layer losses (Eq. 5), the layers of a token.
"""

from typing import Literal

from torch import Tensor

from kdbench.losses.geometry import angle_mismatch, cosine_matrix, neighbour_mask, squared_distances
from kdbench.losses.numerics import (
    Criterion,
    masked_kl,
    masked_mean,
    mismatch,
    precise,
    safe_sqrt,
    token_mask,
)

Relation = Literal["distance", "cosine_kl"]
Axis = Literal["words", "layers"]


@precise
def word_pair(
    student: Tensor,
    teacher: Tensor,
    mask: Tensor | None = None,
    delta: int | None = 10,
    relation: Relation = "distance",
    normalize: bool = True,
    criterion: Criterion = "huber",
) -> Tensor:
    """Matches the distances between tokens at most `delta` apart (None: all). See `pair_mismatch`."""
    members = members_along("words", student, mask)
    relations = [relate("words", states, members, relation) for states in (student, teacher)]
    return pair_mismatch(relations[0], relations[1], members, delta, relation, normalize, criterion)


@precise
def word_angle(
    student: Tensor,
    teacher: Tensor,
    mask: Tensor | None = None,
    delta: int | None = 10,
    criterion: Criterion = "l2",
) -> Tensor:
    """Matches the cosine of the angle at token j between tokens i and k, both within `delta` of j."""
    members = members_along("words", student, mask)
    distances = [relate("words", states, members) for states in (student, teacher)]
    return angle_mismatch(distances[0], distances[1], members, delta, criterion)


@precise
def layer_pair(
    student: Tensor,
    teacher: Tensor,
    mask: Tensor | None = None,
    relation: Relation = "distance",
    normalize: bool = True,
    criterion: Criterion = "huber",
) -> Tensor:
    """Matches the distances between each real token's L layers. See `pair_mismatch`."""
    members = members_along("layers", student, mask)
    relations = [relate("layers", states, members, relation) for states in (student, teacher)]
    return pair_mismatch(relations[0], relations[1], members, None, relation, normalize, criterion)


@precise
def layer_angle(
    student: Tensor, teacher: Tensor, mask: Tensor | None = None, criterion: Criterion = "l2"
) -> Tensor:
    """Matches the angles between each real token's L layers."""
    members = members_along("layers", student, mask)
    distances = [relate("layers", states, members) for states in (student, teacher)]
    return angle_mismatch(distances[0], distances[1], members, None, criterion)


def members_along(axis: Axis, states: Tensor, mask: Tensor | None) -> Tensor:
    """Returns which points count in each set: [B, L, N] for words, [B, N, L] for layers."""
    members = token_mask(mask, states).unsqueeze(1).expand(states.shape[:-1])
    return members if axis == "words" else members.transpose(1, 2)


def relate(axis: Axis, states: Tensor, members: Tensor, relation: Relation = "distance") -> Tensor:
    """Returns squared distances or cosines: [B, L, N, N] for words, [B, N, L, L] for layers."""
    if relation not in ("distance", "cosine_kl"):
        raise ValueError(f"relation must be distance or cosine_kl, not {relation!r}")
    points = states if axis == "words" else states.transpose(1, 2)
    return squared_distances(points, members) if relation == "distance" else cosine_matrix(points, members)


def pair_mismatch(
    student: Tensor,
    teacher: Tensor,
    members: Tensor,
    delta: int | None,
    relation: Relation,
    normalize: bool,
    criterion: Criterion,
) -> Tensor:
    """Compares two results of `relate`, [B, G, P, P], over the ordered pairs i ≠ j within `delta`.

    distance: the mean error between distances, which `normalize` first divides by their mean in each set.
    cosine_kl: the form of the authors' code. Each point has a softmax over its cosines to the others;
    the sum of their KL divergences is divided by the sum of the sets' squared sizes.
    """
    pairs = neighbour_mask(members, delta)
    if relation == "cosine_kl":
        return masked_kl(student, teacher, pairs).sum() / members.sum(-1).square().sum().clamp_min(1)
    student, teacher = safe_sqrt(student), safe_sqrt(teacher)
    if not normalize:
        return masked_mean(mismatch(student, teacher, criterion), pairs)
    means = [masked_mean(distances, pairs, (-2, -1))[..., None, None] for distances in (student, teacher)]
    undefined = (means[0] == 0) | (means[1] == 0)  # a set whose points all coincide has no scale
    student, teacher = (
        student / means[0].masked_fill(undefined, 1),
        teacher / means[1].masked_fill(undefined, 1),
    )
    return masked_mean(mismatch(student, teacher, criterion).masked_fill(undefined, 0), pairs)
