"""Feature Structure Distillation (Jung et al., 2022): structure within examples, between them, and overall.

student, teacher: [B, N, D], widths may differ. mask: [B, N].
"""

import torch
from torch import Tensor
from torch.nn import functional

from kdbench.losses.geometry import centred_gram, distances_between, unit_vectors
from kdbench.losses.numerics import all_rows, precise, token_mask, zero_pads

_LEAST_CKA = 1e-6  # bounds -log CKA, and its gradient, for structures that share nothing


@precise
def intra_cka(student: Tensor, teacher: Tensor, mask: Tensor | None = None) -> Tensor:
    """Returns the mean over examples of -log CKA, whose rows are the example's tokens (Eq. 6)."""
    real = token_mask(mask, student)
    return negative_log_cka(centred_gram(student, real), centred_gram(teacher, real)).mean()


@precise
def local_cka(student: Tensor, teacher: Tensor, mask: Tensor | None = None) -> Tensor:
    """Returns -log CKA, whose rows are the batch's examples, each flattened (Eq. 7).

    Under 3 examples it is 0.
    """
    return negative_log_cka(*(gram_of_rows(zero_pads(states, mask)) for states in (student, teacher)))


@precise
def global_structure(
    student: Tensor,
    teacher: Tensor,
    student_memory: Tensor,
    teacher_memory: Tensor,
    mask: Tensor | None = None,
    gamma_m: float = 1e-6,
) -> Tensor:
    """Matches how each example stands to a memory of centroids, and the two memories (Eq. 8 to 10).

    Memories: [C, max_length, D]. The student's is trained with the student; the teacher's is frozen.
    """
    memories = student_memory.to(student.dtype), teacher_memory.detach().to(student.dtype)
    relations = relate_to_memory(student, memories[0], mask), relate_to_memory(teacher, memories[1], mask)
    return relation_mismatch(*relations, gamma_m) + negative_log_cka(*map(gram_of_rows, memories))


def negative_log_cka(student_gram: Tensor, teacher_gram: Tensor) -> Tensor:
    """Returns -log of linear CKA, the cosine between centred Gram matrices. [..., P, P] -> [...]."""
    student_unit, teacher_unit = (unit_vectors(gram.flatten(-2)) for gram in (student_gram, teacher_gram))
    # Any two points have the same structure, so CKA says something only from three on.
    defined = student_unit.any(-1) & teacher_unit.any(-1) & (student_gram.shape[-1] >= 3)
    return -(student_unit * teacher_unit).sum(-1).clamp_min(_LEAST_CKA).log().where(defined, 0)


def gram_of_rows(states: Tensor) -> Tensor:
    """Returns the centred Gram matrix of the flattened examples. [P, N, D] -> [P, P]."""
    rows = states.flatten(1)
    return centred_gram(rows, all_rows(rows))


def relate_to_memory(states: Tensor, memory: Tensor, mask: Tensor | None) -> Tensor:
    """Returns each flattened example's distances and cosines to the centroids: [B, 2, C]."""
    if states.shape[1] > memory.shape[1]:
        raise ValueError(f"the memory has {memory.shape[1]} positions, but the batch {states.shape[1]}")
    examples = functional.pad(zero_pads(states, mask), (0, 0, 0, memory.shape[1] - states.shape[1])).flatten(
        1
    )
    centroids = memory.flatten(1)
    cosines = unit_vectors(examples) @ unit_vectors(centroids).T
    return torch.stack([distances_between(examples, centroids), cosines], 1)


def relation_mismatch(student: Tensor, teacher: Tensor, gamma_m: float) -> Tensor:
    """Compares two results of `relate_to_memory`. The distances are raw, which is why `gamma_m` is tiny."""
    euclidean, cosine = (student - teacher).square().mean((0, 2)).unbind()
    return gamma_m * euclidean + (1 - gamma_m) * cosine
