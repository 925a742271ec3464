"""How hard each of several losses pulls at the student's encoder."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from kdbench.models.feature_model import FeatureModel
from kdbench.training.distributed.group import ALONE, Group

NORM = "norm of "  # before a term's name, among a step's values. No term's own name has a space


def gradient_norms(
    losses: Mapping[str, Tensor], network: FeatureModel, group: Group = ALONE
) -> dict[str, Tensor]:
    """Returns the norm of each loss's gradient, on the device. The graph and every `grad` stay as they are.

    The head is left out. Terms on layers never reach it, and Adam scales each parameter's step by itself.
    """
    parameters = [weight for weight in network.model.base_model.parameters() if weight.requires_grad]

    def norm(loss: Tensor) -> Tensor:
        norms = [loss.new_zeros((), dtype=torch.float32)]
        gradients: Sequence[Tensor | None] = [None] * len(parameters)
        if loss.requires_grad and parameters:
            gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        for gradient in group.mean_gradients(gradients, parameters):  # another rank's loss may have one
            if gradient is not None:
                norms.append((gradient.coalesce().values() if gradient.is_sparse else gradient).norm())
        total: Tensor = torch.stack(norms).norm()
        return total

    return {name: norm(loss) for name, loss in losses.items()}
