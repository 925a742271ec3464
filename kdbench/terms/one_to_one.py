"""The One-to-One term, plain and masked."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from kdbench.features import Batch
from kdbench.losses.unit_mapping import one_to_one
from kdbench.schema import NonNegative, Positive
from kdbench.terms.layer_maps import LayerMap
from kdbench.terms.states import Project, StatesTerm, Tokens
from kdbench.transfer import to_device


class OneToOne(StatesTerm):
    """Correlates each of the student's units with the same unit of the teacher, and with no other.

    Each step keeps each unit with probability `mask_p`, the same units in both models.
    """

    def __init__(
        self,
        lambda_1: NonNegative = 1.0,
        lambda_2: NonNegative = 0.005,
        mask_p: Annotated[Positive, Field(le=1)] = 1.0,
        layers: LayerMap = "last",
        tokens: Tokens = "all",
        project: Project = "auto",
    ) -> None:
        fewest = 1 if tokens == "all" else 3
        super().__init__(layers, tokens, project=project, couples_examples=True, min_examples=fewest)
        self.lambdas, self.mask_p = (lambda_1, lambda_2), mask_p

    def compare(self, student: Tensor, teacher: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        if self.mask_p < 1:
            # Drawn on the CPU, where counting the kept units need not wait for a GPU.
            kept = to_device((torch.rand(student.shape[-1]) < self.mask_p).nonzero()[:, 0], student.device)
            student, teacher = student.index_select(-1, kept), teacher.index_select(-1, kept)
        return one_to_one(student, teacher, mask, *self.lambdas)
