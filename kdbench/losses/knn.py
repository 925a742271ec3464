"""Intra-class KNN (Saadi et al., 2023): an example may match the teacher's near examples of its class."""

import torch
from torch import Tensor

from kdbench.losses.numerics import masked_mean, precise, require_equal_widths, token_mask, zero_pads


@precise
def intra_class_knn(
    student: Tensor, teacher: Tensor, labels: Tensor, mask: Tensor | None = None, k: int = 3
) -> Tensor:
    """Sums each example's `k` smallest distances to the teacher's examples of the same label.

    student, teacher: [B, N, D]. labels: [B]. mask: [B, N]. The example itself is a candidate.
    A distance is the mean squared difference over the positions that are real in both examples.
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    require_equal_widths(student, teacher)
    real = token_mask(mask, student)
    # |s|² + |t|² - 2st cancels less around the centre.
    centre = masked_mean(teacher.detach(), real.unsqueeze(-1), (0, 1))
    student, teacher = zero_pads(student - centre, real), zero_pads(teacher - centre, real)
    counted = real.to(student)
    squares = student.square().sum(-1) @ counted.T + counted @ teacher.square().sum(-1).T  # [B, B]
    shared = counted @ counted.T * student.shape[-1]
    distances = (squares - 2 * student.flatten(1) @ teacher.flatten(1).T).clamp_min(0) / shared.clamp_min(1)

    other_label = labels.view(-1, 1) != labels.view(1, -1)
    nearest = distances.detach().masked_fill(other_label, torch.inf).topk(min(k, len(labels)), largest=False)
    return distances.masked_fill(other_label, 0).gather(1, nearest.indices).sum()
