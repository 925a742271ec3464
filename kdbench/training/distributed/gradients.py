"""Backward passes that leave the mean of the ranks' gradients, by DistributedDataParallel."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from kdbench.training.distributed.group import Group


class Backward:
    """The backward pass of the only rank, and the base of `AveragingBackward`."""

    def __call__(self, loss: Tensor, parameters: list[Tensor], is_last: bool) -> None:
        """Adds to the gradients of those parameters, and of no others. `is_last` ends a step's passes."""
        if loss.requires_grad:  # a step may run none of them
            loss.backward(inputs=parameters)


def backward_for(group: Group, sparse: Tensor | None = None) -> Backward:
    """Returns one optimiser's backward pass. `sparse` is its parameter that has a sparse gradient."""
    return AveragingBackward(sparse) if group.size > 1 else Backward()


class AveragingBackward(Backward):
    """Averages the gradients over the ranks, while a step's last backward pass is still running.

    DDP is handed only the finished loss, and finds the parameters that have a part in it. So any number of
    forward passes may come before, and a parameter that no rank has used keeps no gradient, as on one device.
    """

    def __init__(self, sparse: Tensor | None) -> None:
        self._sparse = sparse  # DDP would refuse a step that leaves it unused
        self._ddp: DistributedDataParallel | None = None
        self._held: list[int] = []

    def __call__(self, loss: Tensor, parameters: list[Tensor], is_last: bool) -> None:
        ddp = self._ddp_of(parameters)
        with nullcontext() if is_last else ddp.no_sync():
            ddp(loss).backward(inputs=[*parameters, ddp.module.anchor])
        if is_last and self._sparse is not None:
            _average_sparse(self._sparse)

    def _ddp_of(self, parameters: list[Tensor]) -> DistributedDataParallel:
        """Returns the DDP of those parameters. It is built anew if a callback has frozen or thawed some."""
        if self._ddp is None or self._held != list(map(id, parameters)):
            self._ddp, self._held = None, list(map(id, parameters))  # which frees its buckets first
            dense = [parameter for parameter in parameters if parameter is not self._sparse]
            _spend_warning(parameters[0].device)
            self._ddp = _wrapped(dense, parameters[0].device)
        return self._ddp


def _average_sparse(table: Tensor) -> None:
    """Averages the sparse gradient of a table [V, D], which some ranks or all may lack."""
    if (gradient := table.grad) is None:
        no_rows = torch.empty(1, 0, dtype=torch.long)
        gradient = torch.sparse_coo_tensor(no_rows, table.detach()[:0], table.shape, check_invariants=True)
    dist.all_reduce(mean := gradient / dist.get_world_size())
    table.grad = mean if mean._nnz() else None


def _wrapped(parameters: Sequence[Tensor], device: torch.device) -> DistributedDataParallel:
    return DistributedDataParallel(
        _Loss(parameters, device),
        init_sync=False,  # the ranks start from the same weights
        find_unused_parameters=True,
        gradient_as_bucket_view=True,
    )


@cache
def _spend_warning(device: torch.device) -> None:
    """Lets DDP advise, unheard, against looking for unused parameters, which a user cannot act on.

    It does that once a process, at the first step that uses all, and from C++, past Python's filters.
    """
    ddp, errors = _wrapped([], device), os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            ddp(torch.zeros((), device=device))
    finally:
        os.dup2(errors, 2)
        os.close(errors)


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
