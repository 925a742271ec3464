"""Soft targets (Hinton et al., 2015)."""

from torch import Tensor
from torch.nn import functional

from kdbench.losses.numerics import precise


@precise
def soft_target(
    student_logits: Tensor, teacher_logits: Tensor, temperature: float = 1.0, t_squared: bool = True
) -> Tensor:
    """Returns T² times the batch mean of KL(teacher || student) at temperature T.

    `t_squared=False` drops the T².

    Logits: [B, C], or [B, 2, N] for a span's start and end. With one output a row ([B] or [B, 1]) the
    task is regression and the loss is the mean squared error, since a softmax over one logit is constant.
    """
    if temperature <= 0:
        raise ValueError(f"temperature must be above 0, not {temperature}")
    if student_logits.ndim == 1 or student_logits.shape[-1] == 1:
        return functional.mse_loss(student_logits.flatten(), teacher_logits.flatten())
    log_student = (student_logits / temperature).log_softmax(-1)
    teacher = (teacher_logits / temperature).softmax(-1)
    divergence = (teacher.xlogy(teacher) - teacher * log_student).sum(-1).mean()
    return divergence * temperature**2 if t_squared else divergence
