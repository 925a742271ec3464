"""k-means over examples that are read batch by batch, in memory that does not grow with their states."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from kdbench.console import progress_bar

_PASSES = 3
_BATCH_SIZE = 32


def cluster(read: Callable[[Tensor], Tensor], rows: int, size: int, max_length: int) -> Tensor:
    """Returns `size` centroids [C, max_length, D], by Lloyd's algorithm from a fixed random start.

    `read` gives the states [B, N, D] of some of the `rows` examples, zero at pads. An example is one
    point: its states, padded to `max_length` and flattened.
    """

    def points(chosen: Tensor) -> Tensor:
        batches = (read(batch) for batch in chosen.split(_BATCH_SIZE))
        return torch.cat([functional.pad(batch, (0, 0, 0, max_length - batch.shape[1])) for batch in batches])

    # One choice for every seed, so that all runs share the result.
    centroids = points(torch.randperm(rows, generator=torch.Generator().manual_seed(0))[:size]).flatten(1)
    with progress_bar("clustering", _PASSES * rows, unit="row") as bar:
        for _ in range(_PASSES):
            sums, counts = torch.zeros_like(centroids), centroids.new_zeros(size)
            lengths, gaps = centroids.square().sum(1), centroids.new_empty(rows)
            for chosen in torch.arange(rows).split(_BATCH_SIZE):
                examples = read(chosen).flatten(1)  # [B, N·D]: the rest of each point is zero
                used = examples.shape[1]
                closest = (lengths - 2 * examples @ centroids[:, :used].T).min(1)
                gaps[chosen] = closest.values + examples.square().sum(1)
                # A product, because `index_add` on a GPU sums in no fixed order.
                members = functional.one_hot(closest.indices, size).to(examples)  # [B, C]
                sums[:, :used].addmm_(members.T, examples)
                counts += members.sum(0)
                bar.update(len(chosen))
            centroids = sums.div_(counts.clamp_min(1).unsqueeze(1))
            if empty := int((counts == 0).sum()):  # those take the examples that fitted worst
                centroids[counts == 0] = points(gaps.topk(empty).indices.cpu()).flatten(1)
    return centroids.view(size, max_length, -1)
