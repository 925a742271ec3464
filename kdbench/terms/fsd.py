"""The three terms of Feature Structure Distillation (FSD)."""

from typing import Literal

import torch
from torch import Tensor, nn

from kdbench.console import log
from kdbench.features import Batch, Features, ModelShape
from kdbench.losses.fsd import gram_of_rows, local_cka, negative_log_cka, relate_to_memory, relation_mismatch
from kdbench.losses.geometry import centred_gram
from kdbench.schema import Count, Share
from kdbench.terms.base import Context, Needs, Term
from kdbench.terms.clustering import cluster
from kdbench.terms.layer_maps import LayerMap
from kdbench.terms.states import StatesTerm


class IntraCka(Term):
    """Matches the structure among the tokens of each example, by CKA."""

    def __init__(self, layers: LayerMap = "penultimate") -> None:
        super().__init__()
        self.needs = Needs(layers=layers, shared_tokenizer=True)

    def summary_settings(self) -> object:
        return ()

    def summarize(self, features: Features) -> Tensor:
        """Returns the centred Gram matrices of the tokens, [B, L, N, N]."""
        return centred_gram(features.hidden, features.mask.unsqueeze(1))

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        return negative_log_cka(self.summarize(student), summary).mean()

    def example_weights(self, lengths: Tensor) -> Tensor:
        return torch.ones_like(lengths)


class LocalCka(StatesTerm):
    """Matches the structure among the examples of a batch, by CKA."""

    def __init__(self, layers: LayerMap = "penultimate") -> None:
        super().__init__(layers, couples_examples=True, min_examples=3)

    def compare(self, student: Tensor, teacher: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        return local_cka(student, teacher, mask)


class GlobalStructure(Term):
    """Matches how each example stands to a memory of the whole training set.

    It holds two memories [C, max_length, D]: centroids of the teacher's states, and a trained one.
    """

    makes_parameters = True  # in `prepare`, which planning does not call

    teacher_memory: Tensor
    teacher_gram: Tensor

    def __init__(
        self,
        gamma_m: Share = 1e-6,
        memory_size: Count = 100,
        memory_init: Literal["random", "teacher"] = "random",
        layers: LayerMap = "penultimate",
    ) -> None:
        super().__init__()
        self.needs = Needs(layers=layers, max_layers=1, shared_tokenizer=True)
        self.gamma_m, self.memory_size, self.memory_init = gamma_m, memory_size, memory_init
        self.max_length = 0

    def check(self, student: ModelShape, teacher: ModelShape) -> None:
        if self.memory_init == "teacher" and student.width != teacher.width:
            raise ValueError(
                f"memory_init=teacher needs equal widths, but the student's is {student.width} and the "
                f"teacher's {teacher.width}. Set memory_init=random."
            )

    def prepare(self, context: Context) -> None:
        teacher, self.max_length = context.frozen_teacher(), context.max_length
        size = min(self.memory_size, teacher.rows)
        if size < self.memory_size:
            log.info(f"  FSD's memory has {size} centroids, one for each training row")

        def read(rows: Tensor) -> Tensor:
            return teacher.read(rows).hidden[:, 0]

        memory = teacher.stored(
            ("centroids", size), lambda: cluster(read, teacher.rows, size, context.max_length)
        )
        # Left out of checkpoints, since the store has them.
        self.register_buffer("teacher_memory", memory, persistent=False)
        self.register_buffer("teacher_gram", gram_of_rows(memory), persistent=False)
        shape = (size, context.max_length, context.student.width)
        self.memory = nn.Parameter(memory.clone() if self.memory_init == "teacher" else torch.randn(shape))

    def summary_settings(self) -> object:
        return self.memory_size, self.max_length

    def summarize(self, features: Features) -> Tensor:
        """Returns each example's distances and cosines to the teacher's centroids, [B, 2, C]."""
        return relate_to_memory(features.hidden[:, 0], self.teacher_memory, features.mask)

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        relations = relate_to_memory(student.hidden[:, 0], self.memory, student.mask)
        memories = negative_log_cka(gram_of_rows(self.memory), self.teacher_gram)
        return relation_mismatch(relations, summary, self.gamma_m) + memories

    def example_weights(self, lengths: Tensor) -> Tensor:
        return torch.ones_like(lengths)  # the part on the memories is the same for any examples
