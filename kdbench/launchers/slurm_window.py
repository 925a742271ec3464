"""How much of a wave is with SLURM at once, and how that is cut into arrays.

SLURM limits the tasks that run at once only within one array. So arrays stand in lanes: each waits for those
before it in its lane, and the lanes' widths add up to `max_parallel`. That holds with no launcher alive.
"""

import heapq
import re
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Self

from kdbench.runs.slurm_queue import Submission, slurm

_TASKS_PER_SLOT = 16  # a slot is one of `max_parallel`
_SMALLEST_WINDOW = 1000


@dataclass(frozen=True)
class Limits:
    """The limits on a wave's tasks, the user's and the cluster's."""

    parallel: int  # tasks that run at once
    array: int  # tasks in one array
    records: int  # the cluster's MaxJobCount, which counts everyone's tasks until MinJobAge after their end

    @classmethod
    def of_cluster(cls, parallel: int) -> Self:
        config = slurm("scontrol", "show", "config")

        def least(pattern: str, default: int) -> int:
            return max(1, min(map(int, re.findall(rf"(?:{pattern})\s*=\s*(\d+)", config)), default=default))

        return cls(parallel, least("MaxArraySize|max_array_tasks", 1000), least("MaxJobCount", 10_000))

    @property
    def share(self) -> int:
        """The most job records that a wave takes. The rest of the cluster's are left to other users."""
        return max(1, self.records // 2)

    @property
    def window(self) -> int:
        """The most tasks that are queued or running."""
        return min(self.share, max(_SMALLEST_WINDOW, _TASKS_PER_SLOT * self.parallel))


@dataclass(frozen=True)
class Array:
    """A job array that is to be submitted."""

    tasks: int
    lane: str
    width: int  # its tasks that may run at once


@dataclass
class _Lane:
    width: int = 0
    tasks: int = 0


def top_up(waiting: int, submitted: Sequence[Submission], limits: Limits) -> list[Array]:
    """Returns the arrays to submit now, for some of `waiting` tasks.

    `submitted` are the wave's arrays that SLURM lists.
    """
    lanes: dict[str, _Lane] = defaultdict(_Lane)
    for array in (array for array in submitted if array.alive):
        lane, alive = lanes[array.lane], len(array.alive)
        lane.width, lane.tasks = (
            max(lane.width, min(array.width or limits.parallel, alive)),
            lane.tasks + alive,
        )
    free = limits.parallel - sum(lane.width for lane in lanes.values())
    tasks = min(
        waiting,
        limits.window - sum(lane.tasks for lane in lanes.values()),
        limits.share - sum(array.listed for array in submitted),
    )
    if tasks < waiting:
        # A lane stands partly idle while an array's last tasks run. So only the wave's end, which then needs
        # no launcher, queues behind other arrays. Until then, slots get new lanes as they come free.
        tasks = min(tasks, free * ceil(limits.window / limits.parallel))
        lanes.clear()
    if tasks <= 0 or free < 0:
        return []
    count = min(free, ceil(tasks / limits.array))
    for index in range(count):
        lanes[uuid.uuid4().hex[:10]] = _Lane(free // count + (index < free % count))
    return [
        Array(min(limits.array, total - start), name, lanes[name].width)
        for name, total in _deal(tasks, lanes).items()
        for start in range(0, total, limits.array)
    ]


def _deal(tasks: int, lanes: dict[str, _Lane]) -> dict[str, int]:
    """Returns how many of the tasks each lane gets. Each task goes to the lane that would start it first."""
    dealt: dict[str, int] = defaultdict(int)
    backlogs = [(lane.tasks / lane.width, name) for name, lane in lanes.items()]
    heapq.heapify(backlogs)
    for _ in range(tasks):
        name = backlogs[0][1]
        dealt[name] += 1
        heapq.heapreplace(backlogs, ((lanes[name].tasks + dealt[name]) / lanes[name].width, name))
    return dealt
