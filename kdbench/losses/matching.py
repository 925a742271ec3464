"""Direct matches of hidden states: FitNets' MSE, DistilBERT's cosine, and PKD (Sun et al., 2019).

student, teacher: [B, N, D] or [B, L, N, D]. mask: [B, N].
"""

from typing import Any

import torch
from torch import Tensor

from kdbench.losses.geometry import unit_vectors
from kdbench.losses.numerics import masked_mean, precise, require_equal_widths, token_mask


@precise
def hidden_mse(student: Tensor, teacher: Tensor, mask: Tensor | None = None) -> Tensor:
    """Returns the mean squared difference over the elements of real tokens."""
    student, teacher, real = _real_tokens(student, teacher, mask)
    return masked_mean((student - teacher).square().mean(-1), real)


@precise
def hidden_cosine(student: Tensor, teacher: Tensor, mask: Tensor | None = None) -> Tensor:
    """Returns the mean of 1 - cosine over real tokens."""
    student, teacher, real = _real_tokens(student, teacher, mask)
    gaps = 1 - (unit_vectors(student) * unit_vectors(teacher)).sum(-1)
    return masked_mean(
        gaps.where(student.any(-1) & teacher.any(-1), 0), real
    )  # a zero vector has no direction


@precise
def patient(student: Tensor, teacher: Tensor) -> Tensor:
    """Returns PKD's loss: the mean squared difference over the elements of L2-normalised vectors [..., D]."""
    require_equal_widths(student, teacher)
    return (unit_vectors(student) - unit_vectors(teacher)).square().mean()


def summed_squared_error(student: Tensor, teacher: Tensor) -> Tensor:
    """Returns the sum of squared differences.

    It takes two passes over the states and one back, where `mse_loss` takes five.
    """
    return sum_of_squares(student - teacher)


def sum_of_squares(values: Tensor) -> Tensor:
    total: Tensor = _SumOfSquares.apply(values)  # type: ignore[no-untyped-call]
    return total


class _SumOfSquares(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return values.flatten() @ values.flatten()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        values: Tensor = ctx.saved_tensors[0]
        return values * (2 * gradient)


def _real_tokens(student: Tensor, teacher: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    require_equal_widths(student, teacher)
    real = token_mask(mask, student)
    real = real.unsqueeze(1) if student.ndim == 4 else real
    return student.where(real.unsqueeze(-1), 0), teacher.where(real.unsqueeze(-1), 0), real
