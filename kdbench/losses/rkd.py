"""Relational Knowledge Distillation (Park et al., 2019): distances and angles between a batch's examples.

student, teacher: [B, D], widths may differ.
"""

from torch import Tensor

from kdbench.losses.ckd import pair_mismatch
from kdbench.losses.geometry import angle_mismatch, squared_distances
from kdbench.losses.numerics import all_rows, precise


@precise
def rkd_distance(student: Tensor, teacher: Tensor) -> Tensor:
    """Returns Huber's error of the distances between examples, averaged over all B² pairs.

    Each model's distances are first divided by their off-diagonal mean.
    """
    members = all_rows(student)
    student_squared, teacher_squared = (
        squared_distances(student, members),
        squared_distances(teacher, members),
    )
    off_diagonal = pair_mismatch(student_squared, teacher_squared, members, None, "distance", True, "huber")
    return off_diagonal * (len(student) - 1) / len(student)


@precise
def rkd_angle(student: Tensor, teacher: Tensor) -> Tensor:
    """Returns Huber's error of the cosines of the angles between examples, averaged over all B³ triples."""
    members = all_rows(student)
    student_squared, teacher_squared = (
        squared_distances(student, members),
        squared_distances(teacher, members),
    )
    return angle_mismatch(student_squared, teacher_squared, members, None, "huber")
