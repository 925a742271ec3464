"""Precision and masking rules that every loss follows. What is undefined contributes 0."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Literal, ParamSpec

import torch
from torch import Tensor
from torch.nn import functional

Arguments = ParamSpec("Arguments")
Criterion = Literal["l1", "l2", "huber"]

_teacher_learns = ContextVar("teacher_learns", default=False)


@contextmanager
def gradients_to_teacher() -> Iterator[None]:
    """Stops the losses from detaching the teacher within it, for a method that trains its teacher."""
    token = _teacher_learns.set(True)
    try:
        yield
    finally:
        _teacher_learns.reset(token)


def precise(loss: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Runs `loss(student, teacher, ...)` in fp32 or better, outside autocast, with the teacher detached."""
    signature = inspect.signature(loss)

    @wraps(loss)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        bound = signature.bind(*args, **kwargs)
        (first, student), (second, teacher), *_ = bound.arguments.items()
        dtype = torch.promote_types(torch.promote_types(student.dtype, teacher.dtype), torch.float32)
        teacher = teacher if _teacher_learns.get() else teacher.detach()
        bound.arguments.update({first: student.to(dtype), second: teacher.to(dtype)})
        with torch.autocast(student.device.type, enabled=False):
            return loss(*bound.args, **bound.kwargs)

    return call


def token_mask(mask: Tensor | None, states: Tensor) -> Tensor:
    """Returns a boolean [B, N] mask for states [B, ..., N, D]; None counts every position."""
    if mask is None:
        return states.new_ones(states.shape[0], states.shape[-2], dtype=torch.bool)
    return mask.bool()


def zero_pads(states: Tensor, mask: Tensor | None) -> Tensor:
    """Returns the states [B, N, D] with zeros at the pads.

    Whatever the pads held, NaN too, is gone from the value and the gradient.
    """
    return states.where(token_mask(mask, states).unsqueeze(-1), 0)


def all_rows(points: Tensor) -> Tensor:
    """Returns the mask [..., P] by which all of the points [..., P, D] count."""
    return points.new_ones(points.shape[:-1], dtype=torch.bool)


def pair_mask(members: Tensor) -> Tensor:
    """Returns the mask of the pairs in which both members count. [..., P] -> [..., P, P]."""
    return members.unsqueeze(-1) & members.unsqueeze(-2)


def masked_mean(values: Tensor, mask: Tensor, dim: int | tuple[int, ...] | None = None) -> Tensor:
    """Returns the mean where `mask` (broadcast to `values`) is true, or 0 where it never is."""
    mask = mask.expand_as(values)
    return values.where(mask, 0).sum(dim) / mask.sum(dim).clamp_min(1)


def safe_sqrt(values: Tensor) -> Tensor:
    """Returns √x, with no gradient at 0, where it would be infinite."""
    zero = values == 0
    return values.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def safe_rsqrt(values: Tensor) -> Tensor:
    """Returns 1/√x, or 0 with no gradient where x is 0."""
    zero = values == 0
    return values.masked_fill(zero, 1).rsqrt().masked_fill(zero, 0)


def masked_kl(student: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
    """Returns KL(teacher || student) between softmaxes over the scores that count. [..., P] -> [...]."""
    lowest = torch.finfo(student.dtype).min
    log_student = student.where(mask, lowest).log_softmax(-1)
    log_teacher = teacher.where(mask, lowest).log_softmax(-1)
    return (log_teacher.exp() * (log_teacher - log_student).where(mask, 0)).sum(-1)


def require_equal_widths(student: Tensor, teacher: Tensor) -> None:
    if student.shape[-1] != teacher.shape[-1]:
        raise ValueError(
            f"this loss matches units one by one, but the student has {student.shape[-1]} and the teacher "
            f"{teacher.shape[-1]}. Pass the student through a linear layer first."
        )


def mismatch(student: Tensor, teacher: Tensor, criterion: Criterion) -> Tensor:
    """Returns the error of each element: absolute, squared, or Huber's with threshold 1."""
    functions: dict[str, Callable[..., Tensor]] = {
        "l1": functional.l1_loss,
        "l2": functional.mse_loss,
        "huber": functional.huber_loss,
    }
    if criterion not in functions:
        raise ValueError(f"criterion must be one of {', '.join(functions)}, not {criterion!r}")
    return functions[criterion](student, teacher, reduction="none")
