"""The term that keeps a narrowed student on the states that it was cut to imitate."""

import hashlib

import torch
from torch import Tensor

from kdbench.features import Batch, Features
from kdbench.losses.matching import sum_of_squares
from kdbench.terms.base import Context, Needs, Term
from kdbench.terms.layer_maps import LayerMap


class KeptStates(Term):
    """Matches the teacher's hidden states in the directions that the student kept of them.

    It is the mean over tokens and layers of the squared error over the target's squared length, so it has one
    size for all models. A student that was not narrowed is matched in all directions.
    """

    basis: Tensor | None  # [D of the teacher, D of the student]

    def __init__(self, layers: LayerMap = "kept") -> None:
        super().__init__()
        self.needs = Needs(layers=layers, equal_widths=True, shared_tokenizer=True, takes_basis=True)
        self.register_buffer("basis", None, persistent=False)
        self._basis_digest: str | None = None

    def prepare(self, context: Context) -> None:
        if context.basis is not None:
            self.basis = context.basis
            self._basis_digest = hashlib.sha256(context.basis.numpy().data).hexdigest()

    def summary_settings(self) -> object:
        return self._basis_digest

    def summarize(self, features: Features) -> tuple[Tensor, Tensor]:
        """Returns the targets at unit length, and the factors [B, L, N, 1] that give them that length.

        The targets [B, L, N, D of the student] are fp16, which halves the cache.
        """
        states = features.hidden
        if self.basis is not None and states.is_cpu:  # a GPU would wait for the mask, and pads cost it little
            targets = states.new_zeros(*states.shape[:3], self.basis.shape[1])
            targets.transpose(1, 2)[features.mask] = states.transpose(1, 2)[features.mask] @ self.basis
            states = targets
        elif self.basis is not None:
            states = states @ self.basis
        scales = features.mask[:, None, :, None] / states.norm(dim=-1, keepdim=True).clamp_min(1e-6)
        return (states * scales).half(), scales

    def forward(self, student: Features, summary: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        targets, scales = summary
        errors = torch.addcmul(targets.to(scales.dtype), student.hidden, scales, value=-1)  # 0 at the pads
        return sum_of_squares(errors) / (student.mask.sum() * targets.shape[1])

    def example_weights(self, lengths: Tensor) -> Tensor:
        return lengths
