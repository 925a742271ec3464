"""Feature Correlation Distillation (Huang et al., 2023): relations between tokens, and between examples.

student, teacher: [B, L, N, D], widths may differ. mask: [B, N].
Both losses are summed over layers, which keeps them near the task loss in size.
"""

from typing import Literal, get_args

import torch
from torch import Tensor
from torch.nn import functional

from kdbench.losses.geometry import squared_distances, unit_vectors
from kdbench.losses.numerics import masked_kl, masked_mean, pair_mask, precise, token_mask

Distance = Literal["pearson", "mse", "kl"]
Normalization = Literal["l2", "layer", "softmax", "none"]

_FEWEST_EXAMPLES = 3  # the relations of two always correlate perfectly
_ELEMENTS_PER_CHUNK = 2**22
_RESOLUTION = 1e-11  # relations that vary by less than this share of their size are rounding noise


@precise
def token_correlation(
    student: Tensor,
    teacher: Tensor,
    mask: Tensor | None = None,
    distance: Distance = "pearson",
    normalization: Normalization = "l2",
    temperature: float = 10.0,
) -> Tensor:
    """Matches the cosines between the tokens of each example (Eq. 8).

    By default it is 1 - Pearson between an example's two cosine matrices, averaged over examples.
    `temperature` applies to `distance="kl"` only.
    """
    members = token_mask(mask, student).unsqueeze(1)  # [B, 1, N]
    student_relations, teacher_relations = (
        relations(states, members, distance, normalization) for states in (student, teacher)
    )
    return (
        relation_mismatch(student_relations, teacher_relations, members, distance, temperature)
        .mean(0)
        .sum()
        .to(student.dtype)
    )


@precise
def sample_correlation(
    student: Tensor,
    teacher: Tensor,
    mask: Tensor | None = None,
    distance: Distance = "pearson",
    normalization: Normalization = "l2",
    temperature: float = 10.0,
) -> Tensor:
    """Matches the cosines between the examples of a batch, position by position (Eq. 9).

    It has the form of `token_correlation`, between the examples that are real at a position, and is averaged
    over the positions with at least 3 of them.
    """
    members = token_mask(mask, student).T.unsqueeze(1)  # [N, 1, B]
    student_relations, teacher_relations = (
        relations(states.transpose(0, 2), members, distance, normalization) for states in (student, teacher)
    )
    errors = relation_mismatch(student_relations, teacher_relations, members, distance, temperature)  # [N, L]
    return masked_mean(errors, members.sum(-1) >= _FEWEST_EXAMPLES, 0).sum().to(student.dtype)


def relations(points: Tensor, members: Tensor, distance: Distance, normalization: Normalization) -> Tensor:
    """Returns the products of normalised points, [G, L, P, D] -> [G, L, P, P].

    For Pearson they are shifted and scaled.
    """
    for name, value, kind in (
        ("distance", distance, Distance),
        ("normalization", normalization, Normalization),
    ):
        if value not in get_args(kind):
            raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
    # In chunks, so that a large batch's temporaries stay small and reuse each other's memory.
    sets = max(1, _ELEMENTS_PER_CHUNK // max(1, points[0].numel()))
    chunks = zip(points.split(sets), members.split(sets), strict=True)
    return torch.cat([_relate(*chunk, distance, normalization) for chunk in chunks])


def _relate(points: Tensor, members: Tensor, distance: Distance, normalization: Normalization) -> Tensor:
    points = points.where(members.unsqueeze(-1), 0)
    # Pearson ignores scale, so it magnifies the rounding of products that barely differ.
    if distance == "pearson" and normalization in ("softmax", "none"):
        points = points.double()
    if normalization == "softmax":
        points = points.softmax(-1)
    elif normalization == "layer":
        points = unit_vectors(points - points.mean(-1, keepdim=True))
    elif normalization == "l2":
        points = unit_vectors(points)
    if distance == "pearson" and normalization in ("l2", "layer"):
        return -0.5 * squared_distances(points, members)  # cosine - 1, to full precision near 0
    products = points @ points.mT
    return products * points.shape[-1] if normalization == "layer" else products


def relation_mismatch(
    student: Tensor, teacher: Tensor, members: Tensor, distance: Distance, temperature: float
) -> Tensor:
    """Compares two results of `relations`, [..., P, P] -> [...]."""
    pairs = pair_mask(members).expand_as(student)
    if distance == "mse":
        return masked_mean(functional.mse_loss(student, teacher, reduction="none"), pairs, (-2, -1))
    if distance == "kl":
        # At a high temperature both softmaxes are nearly flat, and fp32 cannot resolve their KL.
        rows = masked_kl(student.double() / temperature, teacher.double() / temperature, pairs)  # [..., P]
        return temperature**2 * masked_mean(rows, members, -1)
    student_unit, teacher_unit = (
        _standardised(matrix.flatten(-2), pairs.flatten(-2)) for matrix in (student, teacher)
    )
    # For unit vectors this is 1 - their product, without the cancellation near a perfect match.
    return (0.5 * (student_unit - teacher_unit).square().sum(-1)).where(
        student_unit.any(-1) & teacher_unit.any(-1), 0
    )


def _standardised(values: Tensor, counted: Tensor) -> Tensor:
    """Returns the values centred and scaled to length 1, or zeros if they are constant."""
    mean = masked_mean(values, counted, -1).unsqueeze(-1)
    centred = (values - mean).where(counted, 0)
    varies = (
        torch.linalg.vector_norm(centred.detach(), torch.inf, -1, keepdim=True) > _RESOLUTION * mean.abs()
    )
    # Over its mean size first, since the squares of tiny relations would underflow.
    size = centred.detach().abs().mean(-1, keepdim=True)
    return unit_vectors(centred.where(varies, 0) / size.where(varies, 1))
