"""Backward passes that leave the mean of the ranks' gradients, by DistributedDataParallel."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from kdbench.training.distributed.group import Group


class Backward:
    """The backward pass of the only rank, and the base of `AveragingBackward`."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters

    def __call__(self, loss: Tensor, is_last: bool) -> None:
        """Adds to the gradients of its parameters, and of no others. `is_last` says that a step is whole."""
        if loss.requires_grad:  # a step may run none of them
            loss.backward(inputs=self.parameters)  # type: ignore[no-untyped-call]


def backward_for(group: Group, parameters: Sequence[Tensor], sparse: Tensor | None = None) -> Backward:
    """Returns the backward pass for these parameters, of which `sparse` has a sparse gradient."""
    return AveragingBackward(parameters, sparse) if group.size > 1 else Backward(parameters)


class AveragingBackward(Backward):
    """Averages the gradients over the ranks, while a step's last backward pass is still running.

    DDP is handed only the finished loss, and finds the parameters that have a part in it. So any number of
    forward passes may come before, and a parameter that no rank has used keeps no gradient, as on one device.
    """

    def __init__(self, parameters: Sequence[Tensor], sparse: Tensor | None) -> None:
        super().__init__(parameters)
        self._sparse = sparse  # DDP would refuse a step that leaves it unused

    def __call__(self, loss: Tensor, is_last: bool) -> None:
        with nullcontext() if is_last else self._ddp.no_sync():
            self._ddp(loss).backward(inputs=[*self.parameters, self._ddp.module.anchor])
        if is_last and self._sparse is not None and (gradient := self._sparse.grad) is not None:
            self._sparse.grad = gradient / dist.get_world_size()
            dist.all_reduce(self._sparse.grad)

    @cached_property
    def _ddp(self) -> DistributedDataParallel:
        """It is built when first needed, since some optimisers get their gradients in other ways."""
        dense = [parameter for parameter in self.parameters if parameter is not self._sparse]
        return DistributedDataParallel(
            _Loss(dense, self.parameters[0].device),
            init_sync=False,  # the ranks start from the same weights
            find_unused_parameters=True,
            gradient_as_bucket_view=True,
        )


class _Loss(nn.Module):
    """Holds parameters for DDP, and hands a loss on."""

    def __init__(self, parameters: Sequence[Tensor], device: torch.device) -> None:
        super().__init__()
        # The anchor is 0. It makes a rank take part whose loss depends on no parameter.
        self.held = nn.ParameterList([*parameters, nn.Parameter(torch.zeros((), device=device))])

    @property
    def anchor(self) -> Tensor:
        anchor: Tensor = self.held[-1]
        return anchor

    def forward(self, loss: Tensor) -> Tensor:
        return loss + self.anchor
