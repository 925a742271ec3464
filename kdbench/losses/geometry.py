"""Distances, cosines and angles within sets of points, from Gram matrices.

Points are [..., P, D]; `members` [..., P] says which of them count. No [P, P, D] tensor is ever built.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kdbench.losses.numerics import Criterion, masked_mean, mismatch, pair_mask, safe_rsqrt, safe_sqrt

# |a|² + |b|² - 2ab cancels. Below this share of |a|² + |b|², fp32 leaves only rounding noise.
_GRAM_RESOLUTION = 1e-5
# Centring cannot restore digits that the inputs never had: this share of the centre's squared length.
_INPUT_RESOLUTION = 1e-10
_TRIPLES_PER_CHUNK = 2**22


def unit_vectors(vectors: Tensor) -> Tensor:
    """Returns each vector divided by its length. A zero vector stays zero, with no gradient."""
    return vectors * safe_rsqrt(vectors.square().sum(-1, keepdim=True))


def cosine_matrix(points: Tensor, members: Tensor) -> Tensor:
    """Returns the cosines between points, zero for those that do not count. [..., P, D] -> [..., P, P]."""
    points = points.where(members.unsqueeze(-1), 0)
    gram = points @ points.mT
    inverse_lengths = safe_rsqrt(gram.diagonal(dim1=-2, dim2=-1))  # [..., P]
    return gram * inverse_lengths.unsqueeze(-1) * inverse_lengths.unsqueeze(-2)


def centred_gram(points: Tensor, members: Tensor) -> Tensor:
    """Returns the Gram matrix of the points around their mean. [..., P, D] -> [..., P, P].

    It is zero, with no gradient, for a set whose points cannot be told apart.
    """
    centred, centre = _centre(points, members)
    gram = centred @ centred.mT
    spread = masked_mean(gram.detach().diagonal(dim1=-2, dim2=-1), members, -1)  # [...]
    return gram.masked_fill((spread <= _INPUT_RESOLUTION * centre.square().sum((-2, -1)))[..., None, None], 0)


def distances_between(points: Tensor, others: Tensor) -> Tensor:
    """Returns Euclidean distances, guarded as `squared_distances` is. [P, D], [Q, D] -> [P, Q]."""
    centre = others.detach().mean(0)
    points, others = points - centre, others - centre
    scale = points.square().sum(-1, keepdim=True) + others.square().sum(-1)
    squared = scale - 2 * points @ others.T
    noise = _GRAM_RESOLUTION * scale.detach() + _INPUT_RESOLUTION * centre.square().sum()
    return safe_sqrt(squared.masked_fill(squared <= noise, 0))


def squared_distances(points: Tensor, members: Tensor) -> Tensor:
    """Returns the squared distances between points. [..., P, D] -> [..., P, P].

    Distances too small to resolve are exactly 0, with no gradient.
    """
    # Distances do not depend on the centre, so it needs no gradient.
    centred, centre = _centre(points, members, detach=True)
    gram = centred @ centred.mT
    lengths = gram.diagonal(dim1=-2, dim2=-1)  # [..., P], squared
    scale = lengths.unsqueeze(-1) + lengths.unsqueeze(-2)
    squared = scale - 2 * gram
    noise = _GRAM_RESOLUTION * scale.detach() + _INPUT_RESOLUTION * centre.square().sum(-1, keepdim=True)
    return squared.masked_fill((squared <= noise) | ~pair_mask(members), 0)


def neighbour_mask(members: Tensor, delta: int | None) -> Tensor:
    """Returns the mask [..., P, P] of the ordered pairs i ≠ j of members with |i - j| ≤ delta."""
    position = torch.arange(members.shape[-1], device=members.device)
    gap = (position.unsqueeze(0) - position.unsqueeze(1)).abs()
    return pair_mask(members) & (gap > 0) & (gap <= (len(position) if delta is None else delta))


def angle_mismatch(
    student: Tensor, teacher: Tensor, members: Tensor, delta: int | None, criterion: Criterion
) -> Tensor:
    """Returns the mean error of the cosine at j, over triples (i, j, k) of members.

    Both i and k lie within `delta` of j.

    student, teacher: squared distances [..., P, P]. members: [..., P].
    A triple with an arm of length zero in either model has no angle: it adds 0, and is counted.
    """
    size = members.shape[-1]
    window, inside = _windows(size, size if delta is None else delta, members.device)  # [P, W] each
    members = members.expand(student.shape[:-1]).reshape(-1, size)  # [G, P]
    arms = members[:, window] & inside & members.unsqueeze(-1)  # [G, P, W]
    triples = arms.sum(-1).square().sum()

    sets_per_chunk = max(1, _TRIPLES_PER_CHUNK // (window.numel() * window.shape[1]))
    tensors = (student.reshape(-1, size, size), teacher.reshape(-1, size, size), arms)
    if len(arms) <= sets_per_chunk:
        total = _summed_angle_error(*tensors, window, criterion)
    else:  # recomputed in the backward pass, so that memory holds the triples of one chunk only
        chunks = zip(*(tensor.split(sets_per_chunk) for tensor in tensors), strict=True)
        errors = [
            checkpoint(_summed_angle_error, *chunk, window, criterion, use_reentrant=False)
            for chunk in chunks
        ]
        total = torch.stack(errors).sum()
    return total / triples.clamp_min(1)


def _centre(points: Tensor, members: Tensor, detach: bool = False) -> tuple[Tensor, Tensor]:
    """Returns the points around their mean, zero where they do not count, and that mean [..., 1, D]."""
    counted = members.unsqueeze(-1)
    centre = masked_mean(points.detach() if detach else points, counted, -2).unsqueeze(-2)
    return (points - centre).where(counted, 0), centre


def _windows(size: int, delta: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Returns W consecutive positions that cover each point's neighbours, and which are within delta."""
    width = min(2 * delta + 1, size)
    position = torch.arange(size, device=device).unsqueeze(1)
    window = (position - delta).clamp(0, size - width) + torch.arange(width, device=device)
    return window, (window - position).abs() <= delta


def _summed_angle_error(
    student: Tensor, teacher: Tensor, arms: Tensor, window: Tensor, criterion: Criterion
) -> Tensor:
    index = window.expand_as(arms)
    student_arms, teacher_arms = student.gather(-1, index), teacher.gather(-1, index)  # [G, P, W]
    undefined = ~arms | (student_arms == 0) | (teacher_arms == 0)
    student_cosines = _cosines_at_vertices(student, student_arms.masked_fill(undefined, 0), window)
    teacher_cosines = _cosines_at_vertices(teacher, teacher_arms.masked_fill(undefined, 0), window)
    return mismatch(student_cosines, teacher_cosines, criterion).sum()


def _cosines_at_vertices(squared: Tensor, arms: Tensor, window: Tensor) -> Tensor:
    """Returns (d_ij + d_kj - d_ik) / (2 √(d_ij d_kj)), the law of cosines, as [G, P, W, W].

    It is 0 where an arm is 0.
    """
    size, width = window.shape
    far_ends = (window.unsqueeze(-1) * size + window.unsqueeze(-2)).flatten()
    opposite = squared.flatten(1).gather(1, far_ends.expand(len(squared), -1)).view(-1, size, width, width)
    inverse = safe_rsqrt(2 * arms)
    return (
        (arms.unsqueeze(-1) + arms.unsqueeze(-2) - opposite) * inverse.unsqueeze(-1) * inverse.unsqueeze(-2)
    )
