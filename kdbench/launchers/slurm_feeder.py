"""Submits a wave's runs as the window has room, and never one that is finished or that SLURM has already."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from kdbench.console import counted, log
from kdbench.errors import UserError
from kdbench.launchers.jobs import Job
from kdbench.launchers.sbatch import Sbatch, lacks_room
from kdbench.launchers.slurm_window import Array, Limits, top_up
from kdbench.runs.slurm_queue import ArrayTask, Submission, Submissions, is_passing, read_queue
from kdbench.runs.store import Store

_SECONDS_AFTER_TROUBLE = 30  # a submission that timed out may still arrive


@dataclass(frozen=True)
class Placed:
    """A job that no longer waits, with the array task that has it."""

    job: Job
    task: ArrayTask | None  # None: it is finished
    may_resubmit: bool = False  # if its job dies, that may be for another run's or another launch's reasons
    earlier_failure: dict[str, Any] | None = None


@dataclass
class Feeder:
    """Holds the jobs of a wave that wait, and submits them in arrays as room frees up."""

    store: Store
    sbatch: Sbatch
    function: Callable[..., Any]  # Hydra's launcher, which submitit calls on the node
    arguments: Callable[[Sequence[Job]], tuple[Any, ...]]
    runs_per_job: int
    waiting: dict[Job, bool] = field(default_factory=dict)  # whether it is to have a job of its own
    _keys: set[str] = field(default_factory=set)  # of the whole wave
    _limits: Limits | None = None
    _accepted: int | None = None  # how many tasks the cluster had room for at its last refusal
    _not_before: float = 0

    def add(self, jobs: Sequence[Job], alone: bool = False) -> None:
        """Queues the jobs for submission. With `alone`, each gets an array task to itself."""
        self.waiting |= dict.fromkeys(jobs, alone)
        self._keys |= {job.key for job in jobs}

    def feed(self) -> Generator[Placed, None, None]:
        """Submits what there is room for, and yields each job that no longer waits.

        Each call reads the queue anew, so what got through despite an error is not repeated.
        """
        if not self.waiting or time.monotonic() < self._not_before:
            return
        try:
            with self.store.claim("slurm").held():  # else two launchers could both find a run missing
                yield from self._feed()
        except UserError as error:
            if not (is_passing(error) or lacks_room(error)):
                raise
            log.warning(f"{error} Trying again in {_SECONDS_AFTER_TROUBLE} seconds.")
            self._not_before = time.monotonic() + _SECONDS_AFTER_TROUBLE

    def _feed(self) -> Iterator[Placed]:
        self._limits = self._limits or Limits.of_cluster(self.sbatch.parameters["array_parallelism"])
        listed = Submissions(self.store).listed(read_queue())
        submissions = [array for array in listed if any(self._keys.intersection(keys) for keys in array.keys)]
        if attached := list(self._attach(submissions)):
            yield from attached
            return  # the wave looks at them first, and submits no more if they are being cancelled
        lanes: dict[str, list[str]] = {}  # the ids of each one's arrays
        for submitted in (array for array in submissions if array.alive):
            lanes.setdefault(submitted.lane, []).append(submitted.job_id)
        ids, count = [], 0
        kind = "teacher-cache job" if any(job.spec.context.prepare_only for job in self.waiting) else "job"
        for array in top_up(sum(1 for _ in self._groups(self.waiting)), submissions, self._limits):
            room = self._room_for(array.tasks)
            finished: list[Job] = []
            groups = list(islice(self._groups(self._unfinished(finished)), room))
            for job in finished:
                del self.waiting[job]
                yield Placed(job, None)
            if groups:
                job_id, placed = self._submit(groups, array, lanes.setdefault(array.lane, []))
                lanes[array.lane].append(job_id)
                ids.append(job_id)
                count += len(groups)
                yield from placed
            if room < array.tasks:
                break
        if ids:
            rest = f" {counted(len(self.waiting), 'run')} will follow." if self.waiting else ""
            log.info(
                f"Submitted {counted(count, kind)} as {', '.join(ids)}.{rest} "
                f"Their logs are in {self.sbatch.logs}"
            )

    def _attach(self, arrays: Sequence[Submission]) -> Iterator[Placed]:
        tasks = {key: task for array in arrays for key, task in array.places().items()}
        if attached := [job for job in self.waiting if job.key in tasks]:
            log.info(f"Attached to {counted(len(attached), 'run')} that SLURM already has")
        for job in attached:
            yield Placed(job, tasks[job.key], not self.waiting.pop(job), job.spec.folder.failure())

    def _unfinished(self, finished: list[Job]) -> Iterator[Job]:
        """Yields the waiting jobs that are not done, and appends the rest to `finished`.

        It is lazy, since a wave may have far more runs than there is room for.
        """
        for job in self.waiting:
            if not job.spec.context.prepare_only and job.spec.is_done():
                finished.append(job)
            else:
                yield job

    def _groups(self, jobs: Iterable[Job]) -> Iterator[list[Job]]:
        group: list[Job] = []
        for job in jobs:
            if self.waiting[job]:
                yield [job]
                continue
            group.append(job)
            if len(group) == self.runs_per_job:
                yield group
                group = []
        if group:
            yield group

    def _room_for(self, tasks: int) -> int:
        """Returns how many of that number of array tasks the cluster would take.

        Only the cluster knows other users' jobs, and this user's limits.
        """
        size = tasks if self._accepted is None else min(tasks, 2 * self._accepted + 1)
        while size:
            try:
                self.sbatch.try_out(size)
                break
            except UserError as error:
                if not lacks_room(error):
                    break  # a trial also fails while nodes are down, so the submission decides
                if self._accepted is None:
                    log.warning(
                        f"{str(error).rstrip('.')}. That is a limit on the number of jobs, so the runs are "
                        "submitted as room frees up. A higher hardware.runs_per_job needs fewer jobs."
                    )
                self._accepted = size = size // 2
        if self._accepted is not None:
            self._accepted = max(self._accepted, size)
        return size

    def _submit(self, groups: list[list[Job]], array: Array, after: list[str]) -> tuple[str, list[Placed]]:
        keys = [[job.key for job in group] for group in groups]
        name = Submissions(self.store).announce(keys, array.lane, array.width)
        placed = [
            Placed(job, (name, index), len(group) > 1, job.spec.folder.failure())
            for index, group in enumerate(groups)
            for job in group
        ]
        job_id = self.sbatch.as_array(name, array.width, after).submit(
            self.function, list(map(self.arguments, groups))
        )
        for placement in placed:
            del self.waiting[placement.job]
        return job_id, placed
