"""Terms that match the student's states to the teacher's, unit by unit."""

import torch
from torch import Tensor
from torch.nn import functional

from kdbench.features import Batch, Features
from kdbench.losses.matching import hidden_cosine, patient, summed_squared_error
from kdbench.terms.base import Context, Needs, Term
from kdbench.terms.layer_maps import LayerMap
from kdbench.terms.states import OverLayers, Project, StatesTerm, Tokens, select_tokens


class _Matching(StatesTerm):
    def __init__(
        self,
        layers: LayerMap = "last",
        tokens: Tokens = "all",
        over_layers: OverLayers = "mean",
        project: Project = "auto",
    ) -> None:
        super().__init__(layers, tokens, over_layers, project)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return lengths if self.tokens == "all" else torch.ones_like(lengths)


class HiddenMse(_Matching):
    """Matches the hidden states by their mean squared error."""

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        """Returns `losses.hidden_mse` of all layers in one pass, which the zeros at the pads allow."""
        states, mask = select_tokens(student, self.tokens)
        layers = 1 if self.over_layers == "sum" else states.shape[1]
        return summed_squared_error(states, summary) / (mask.sum() * states.shape[-1] * layers)


class HiddenCosine(_Matching):
    """Matches the directions of the hidden states, by 1 - cosine."""

    def compare(self, student: Tensor, teacher: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        return hidden_cosine(student, teacher, mask)


class Patient(StatesTerm):
    """Matches the normalised first tokens, as PKD does.

    As in its paper, `last` means the blocks just below the last.
    """

    def __init__(self, layers: LayerMap = "skip", project: Project = "auto") -> None:
        super().__init__("below_last" if layers == "last" else layers, "first", project=project)

    def compare(self, student: Tensor, teacher: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        return patient(student, teacher)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return torch.ones_like(lengths)


class TeacherHead(Term):
    """Asks the teacher's frozen head for the teacher's logits from the student's first token (SRRL)."""

    def __init__(self, project: Project = "always") -> None:
        super().__init__()
        self.needs = Needs(
            layers="last",
            equal_widths=True,
            projection=project == "always",
            teacher_head=True,
            task_kinds=("classification", "regression", "multilabel"),
        )

    def prepare(self, context: Context) -> None:
        self._head = context.frozen_teacher().head()

    def summary_settings(self) -> object:
        return ()

    def summarize(self, features: Features) -> Tensor:
        return features.logits

    def forward(self, student: Features, summary: Tensor, batch: Batch) -> Tensor:
        return functional.mse_loss(self._head(student.sentence[:, 0]), summary)

    def example_weights(self, lengths: Tensor) -> Tensor:
        return torch.ones_like(lengths)
