"""Tells a trained head from one that was drawn at random and saved, which the weight files cannot."""

from torch import Tensor, nn
from transformers import PreTrainedModel

from kdbench.models.heads import head_parameters

# In standard deviations of a random head, which gets that far in about 1% of draws.
_ALIGNED = 3.0
_GROWN = 1.5  # times the size at which weights are drawn
_EVEN = 0.5  # an even draw has a root mean square of 0.58 times its bound


def head_biases(model: PreTrainedModel) -> list[nn.Parameter]:
    return [parameter for name, parameter in head_parameters(model).items() if name.endswith("bias")]


def is_torch_default(layer: nn.Linear) -> bool:
    """Whether it is as `nn.Linear` draws it: even up to a bound, which training soon crosses."""
    bound = layer.in_features**-0.5
    is_within = all(parameter.abs().max() <= bound for parameter in layer.parameters())
    return is_within and bool(layer.weight.square().mean().sqrt() > _EVEN * bound)


def shows_training(
    model: PreTrainedModel, layer: nn.Linear, weight: Tensor, inputs: Tensor, targets: Tensor | None
) -> bool:
    """Whether anything sets the head apart from a fresh one. One sign is enough.

    A fresh head has zero or torch's default biases, and small weights that ignore what the body computes.
    weight: [C, D], of the output layer. inputs: [rows, D], what it read of some rows. targets: [rows, C].
    """
    if any(bias.any() for bias in head_biases(model)) and not is_torch_default(layer):
        return True
    # Most architectures draw at their config's size, and some, such as ModernBERT, by the layer's width.
    drawn = max(getattr(model.config, "initializer_range", None) or 0.02, layer.in_features**-0.5)
    if weight.square().mean().sqrt() > _GROWN * drawn:
        return True
    # Each product is in units of the size that random weights like these would give it.
    weight, varying = weight / weight.square().mean().sqrt(), inputs - inputs.mean(0)
    alignments = [(weight @ rows.T).norm() / rows.norm() / len(weight) ** 0.5 for rows in (inputs, varying)]
    if targets is not None:
        telling = (targets - targets.mean(0)).T @ varying  # [C, D]: the direction of each output's rows
        alignments.append((weight * telling).sum().abs() / telling.norm())
    return any(alignment > _ALIGNED for alignment in alignments)
