"""One-to-One Mapping (Saadi et al., 2023): each of the student's units learns from one of the teacher's."""

from torch import Tensor

from kdbench.losses.numerics import masked_mean, precise, require_equal_widths, token_mask, zero_pads

_DEAD_VARIANCE = 1e-8  # real models have units that never move, whose correlation is only noise
_FEWEST_ROWS = 3  # two rows always correlate perfectly


@precise
def one_to_one(
    student: Tensor,
    teacher: Tensor,
    mask: Tensor | None = None,
    lambda_1: float = 1.0,
    lambda_2: float = 0.005,
) -> Tensor:
    """Correlates each of the student's units with the same unit of the teacher, and with no other.

    Eq. 6: `lambda_1`·Σ(1 - C_ii)² + `lambda_2`·Σ_{i≠j} C_ij², with C the units' Pearson correlations.

    student, teacher: [B, N, D]. mask: [B, N]. The correlations are over all real tokens of the batch.
    """
    require_equal_widths(student, teacher)
    real = token_mask(mask, student).reshape(-1, 1)  # [B·N, 1]
    student_rows, teacher_rows = (
        _standardised(zero_pads(states, mask).flatten(0, 1), real) for states in (student, teacher)
    )
    correlations = teacher_rows.T @ student_rows / real.sum().clamp_min(1)  # [D, D]
    diagonal = correlations.diagonal()
    off_diagonal = correlations - diagonal.diag()
    loss = lambda_1 * (1 - diagonal).square().sum() + lambda_2 * off_diagonal.square().sum()
    return loss.where(real.sum() >= _FEWEST_ROWS, 0)


def _standardised(rows: Tensor, real: Tensor) -> Tensor:
    """Returns each unit at mean 0 and variance 1 over the real rows, or all zero if it is dead."""
    centred = (rows - masked_mean(rows, real, 0)).where(real, 0)
    variance = masked_mean(centred.square(), real, 0)
    dead = variance <= _DEAD_VARIANCE
    return centred * variance.masked_fill(dead, 1).rsqrt().masked_fill(dead, 0)
