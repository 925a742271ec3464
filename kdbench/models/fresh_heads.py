"""Tells a trained head from one that was drawn at random and saved, which the weight files cannot."""

from torch import Tensor, nn
from transformers import PreTrainedModel

from kdbench.models.heads import head_parameters

# In standard deviations of a random head, which gets that far in about 1% of draws.
_ALIGNED = 3.0
_GROWN = 1.5  # times the size at which weights are drawn


def head_biases(model: PreTrainedModel) -> list[nn.Parameter]:
    return [parameter for name, parameter in head_parameters(model).items() if name.endswith("bias")]


def shows_training(model: PreTrainedModel, weight: Tensor, inputs: Tensor, targets: Tensor | None) -> bool:
    """Whether anything sets the head apart from a fresh one. One sign is enough.

    A fresh head has zero biases and small weights that are independent of what the body computes.
    weight: [C, D], of the output layer. inputs: [rows, D], what it read of some rows. targets: [rows, C].
    """
    if any(bias.any() for bias in head_biases(model)):
        return True
    if weight.square().mean().sqrt() > _GROWN * (getattr(model.config, "initializer_range", None) or 0.02):
        return True
    # Each product is in units of the size that random weights like these would give it.
    weight, varying = weight / weight.square().mean().sqrt(), inputs - inputs.mean(0)
    alignments = [(weight @ own.T).norm() / own.norm() / len(weight) ** 0.5 for own in (inputs, varying)]
    if targets is not None:
        telling = (targets - targets.mean(0)).T @ varying  # [C, D]: the direction of each output's rows
        alignments.append((weight * telling).sum().abs() / telling.norm())
    return any(alignment > _ALIGNED for alignment in alignments)
