"""A fixed, evenly spread sample of a grid."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

_STEPS = 10**6


@lru_cache(maxsize=64)
def spread(sizes: Sequence[int], count: int) -> list[tuple[int, ...]]:
    """Returns the indices of `count` points of a grid with `sizes` values on its axes, in the grid's order.

    From the centre on, each is the one whose values have been used least, and then the farthest from those
    chosen. So a larger count only adds points.
    """
    if count >= prod(sizes):
        return list(np.ndindex(*sizes))
    indices = np.indices(sizes).reshape(len(sizes), -1).T  # [points, axes]
    chosen = [int(np.ravel_multi_index([size // 2 for size in sizes], sizes))]
    scaled = indices * (_STEPS // np.array(sizes))  # whole numbers, so that no tie hangs on rounding
    uses, nearest = np.zeros(len(indices), dtype=np.int64), np.full(len(indices), np.iinfo(np.int64).max)
    jitter = np.random.RandomState(0).permutation(len(indices))
    while len(chosen) < count:
        uses += (indices == indices[chosen[-1]]).sum(1)
        nearest = np.minimum(nearest, np.square(scaled - scaled[chosen[-1]]).sum(1))
        free = np.flatnonzero(nearest > 0)
        least = free[uses[free] == uses[free].min()]
        farthest = least[nearest[least] == nearest[least].max()]
        chosen.append(int(farthest[jitter[farthest].argmin()]))
    return [tuple(indices[point].tolist()) for point in sorted(chosen)]
