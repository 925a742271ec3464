"""Undoes what a trial pass has done to the terms' buffers, such as a memory bank or a running mean."""

from collections.abc import Callable, Iterable

import torch
from torch.nn.parameter import is_lazy

from kdbench.terms.weighted import WeightedTerm


def remember_buffers(terms: Iterable[WeightedTerm]) -> Callable[[], None]:
    """Returns a function that sets the buffers back to their present values. Drop all graphs before it."""
    saved = [
        (module, name, buffer, buffer.detach().clone())
        for term in terms
        for module in term.module.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if not (is_lazy(buffer) or buffer.is_sparse)  # neither can be compared
    ]

    @torch.no_grad()
    def restore() -> None:
        for module, name, buffer, values in saved:
            if not buffer.equal(values):  # a constant may be a view that cannot be written
                buffer.copy_(values)
            setattr(module, name, buffer)  # the term may have assigned a new tensor

    return restore
