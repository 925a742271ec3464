"""RKD's two terms. `tokens=all layers=penultimate` is the form that FSD compares with."""

from torch import Tensor

from kdbench.features import Batch
from kdbench.losses.rkd import rkd_angle, rkd_distance
from kdbench.terms.layer_maps import LayerMap
from kdbench.terms.states import StatesTerm, Tokens


class RkdDistance(StatesTerm):
    """Matches the distances between the examples of a batch."""

    def __init__(self, layers: LayerMap = "last", tokens: Tokens = "first") -> None:
        super().__init__(layers, tokens, couples_examples=True, min_examples=3)

    def compare(self, student: Tensor, teacher: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        return rkd_distance(student.flatten(1), teacher.flatten(1))


class RkdAngle(RkdDistance):
    """Matches the angles between the examples of a batch."""

    def compare(self, student: Tensor, teacher: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        return rkd_angle(student.flatten(1), teacher.flatten(1))
