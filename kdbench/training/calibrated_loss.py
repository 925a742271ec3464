"""The smooth score by which a search compares runs that have only begun."""

from collections.abc import Callable
from itertools import groupby

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from kdbench.errors import UserError
from kdbench.models.feature_model import MASKED_LOGIT, FeatureModel
from kdbench.tasks.metrics import Array
from kdbench.tasks.tokenization import TokenizedSplit
from kdbench.training.distributed.group import ALONE, Group

TaskLoss = Callable[[Tensor, Tensor], Tensor]  # (logits, labels) -> a scalar
Scored = tuple[Tensor, Tensor]  # logits [B, C] or [B, C, N], and their labels

_BATCH_SIZE = 64
_MOST_INPUTS = 4096  # else scoring QQP would take longer than its first rung
_MASKED = MASKED_LOGIT / 2  # a logit below it is that of padding, at any precision
_LARGEST_SCALE = 100  # of standardised logits. Rows that separate perfectly would ask for more without end


def calibrated_loss(
    network: FeatureModel, inputs: TokenizedSplit, labels: Tensor, loss: TaskLoss, group: Group = ALONE
) -> float:
    """Returns `lowest_loss` of the model on a split, or on evenly spaced inputs of a large one."""
    network.eval()
    chosen = torch.linspace(0, len(inputs) - 1, min(len(inputs), _MOST_INPUTS), dtype=torch.float64)
    batches = chosen.round().long().split(_BATCH_SIZE)
    with torch.no_grad():
        logits = list(group.map(lambda rows: network(inputs.tokens(rows)).logits.float().cpu(), batches))
    return lowest_loss([(each, labels[rows]) for each, rows in zip(logits, batches, strict=True)], loss)


def lowest_loss(batches: list[Scored], loss: TaskLoss) -> float:
    """Returns the task loss of `scale * logits + bias`, at the best scale of 0 or more and bias [C].

    The plain loss would mostly tell how confident a model is, which follows from its temperature, its
    terms' weights and its learning rate. This one tells how well it orders the examples.
    """
    parts = [
        (torch.cat(logits).double(), torch.cat(labels))
        for _, alike in groupby(batches, lambda batch: (batch[0].shape[1:], batch[1].shape[1:]))
        for logits, labels in [zip(*alike, strict=True)]
    ]
    if any((logits.isnan() | logits.isposinf()).any() for logits, _ in parts):
        raise UserError("the model's predictions are not finite. Lower lr, or use hardware.precision=fp32.")
    flat = torch.cat([logits.movedim(1, -1).flatten(0, -2) for logits, _ in parts])  # [positions, C]
    flat = flat.where(flat > _MASKED, torch.nan)
    mean = flat.nanmean(0)
    spread = (flat - mean).square().nanmean().sqrt().clamp(min=1e-12)
    rows = sum(len(labels) for _, labels in parts)

    def with_gradient(values: Array) -> tuple[float, Array]:
        fitted = torch.tensor(values, dtype=torch.float64, requires_grad=True)  # the scale, then the bias
        total = fitted.new_zeros(())
        for logits, labels in parts:
            is_real, along = logits > _MASKED, (-1, *[1] * (logits.ndim - 2))
            standard = ((logits - mean.view(along)) / spread).where(is_real, 0)
            moved = (fitted[0] * standard + fitted[1:].view(along)).where(is_real, logits)
            total = total + loss(moved, labels) * len(labels) / rows
        return total.item(), torch.autograd.grad(total, fitted)[0].numpy()

    start, bounds = np.r_[1.0, np.zeros(len(mean))], [(0, _LARGEST_SCALE), *[(None, None)] * len(mean)]
    return float(minimize(with_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).fun)
