"""A wave on SLURM: submits what is not there yet, and follows all of it to its end."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import submitit

from kdbench.console import counted, log
from kdbench.errors import UserError, first_line
from kdbench.launchers.board import Board
from kdbench.launchers.jobs import Job
from kdbench.launchers.slurm_request import in_groups, largest_array, split_into_arrays
from kdbench.runs.slurm_queue import Place, QueueEntry, Submissions, is_passing, read_queue
from kdbench.runs.store import Store

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 30  # seconds between looks at the queue; longer as the wave goes on
# A job that died may be on its way back into the queue, and NFS may show another's files late.
_DOUBT_AFTER_DEATH, _DOUBT_OTHERWISE = 15, 90  # seconds
_COMMON = (
    "timeout_min",
    "cpus_per_task",
    "gpus_per_node",
    "tasks_per_node",
    "mem_gb",
    "nodes",
    "name",
    "stderr_to_stdout",
)


@dataclass
class _Followed:
    place: Place
    earlier_failure: dict[str, Any] | None
    may_resubmit: bool  # if its job dies, that may have been for another run's or another launch's reasons
    entry: QueueEntry | None = None  # as last seen
    ended_at: float | None = None

    @property
    def may_yet_finish(self) -> bool:
        has_died = self.entry is not None and self.entry.has_ended and self.entry.state != "COMPLETED"
        doubt = _DOUBT_AFTER_DEATH if has_died else _DOUBT_OTHERWISE
        return self.ended_at is None or time.monotonic() - self.ended_at < doubt


@dataclass
class SlurmWave:
    store: Store
    parameters: dict[str, Any]
    function: Callable[..., Any]  # Hydra's launcher, which submitit calls on the node
    arguments: Callable[[Sequence[Job]], tuple[Any, ...]]
    _followed: dict[Job, _Followed] = field(default_factory=dict)
    _has_warned: bool = False

    def run(self, jobs: Sequence[Job], runs_per_job: int) -> list[str | None]:
        """Gives each job's cause of failure."""
        started = time.monotonic()
        try:
            self._submit(jobs, runs_per_job, is_first=True)
            with Board(jobs) as board:
                while True:
                    self._look(board)
                    if not self._followed:
                        return [board.causes[job] for job in jobs]
                    time.sleep(min(_LONGEST_PAUSE, _SHORTEST_PAUSE + (time.monotonic() - started) / 60))
        except (KeyboardInterrupt, UserError):
            self._say_what_remains()
            raise

    def _submit(self, jobs: Sequence[Job], runs_per_job: int, is_first: bool) -> None:
        """Each try reads the queue anew, so what got through despite an error is not repeated."""
        while True:
            try:
                return self._submit_missing(jobs, runs_per_job, is_first)
            except UserError as error:
                if not is_passing(error.__cause__ or error):
                    raise
                log.warning(f"{error} Trying again in {_LONGEST_PAUSE} seconds.")
                time.sleep(_LONGEST_PAUSE)

    def _submit_missing(self, jobs: Sequence[Job], runs_per_job: int, is_first: bool) -> None:
        submissions = Submissions(self.store)
        with self.store.claim("slurm").held():  # else two launchers could both find a run missing
            active = submissions.active(read_queue())
            for job in (job for job in jobs if job.key in active):
                self._followed[job] = _Followed(active[job.key], job.spec.folder.failure(), is_first)
            if attached := sum(job.key in active for job in jobs):
                log.info(f"Attached to {counted(attached, 'run')} that SLURM already has")
            if not (groups := in_groups([job for job in jobs if job.key not in active], runs_per_job)):
                return
            ids: list[str] = []
            for array in split_into_arrays(
                len(groups), largest_array(), self.parameters["array_parallelism"]
            ):
                own = [groups[task] for task in array.tasks]
                name = submissions.announce([[job.key for job in group] for group in own])
                for index, group in enumerate(own):
                    for job in group:
                        self._followed[job] = _Followed(
                            (name, index), job.spec.folder.failure(), len(group) > 1
                        )
                after = {} if array.after is None else {"dependency": f"afterany:{ids[array.after]}"}
                ids.append(self._sbatch(own, {"name": name, "array_parallelism": array.parallel, **after}))
        kind = "teacher-cache job" if jobs[0].spec.context.prepare_only else "job"
        log.info(
            f"Submitted {counted(len(groups), kind)} as {', '.join(ids)}. Their logs are in {self._logs}"
        )

    def _sbatch(self, groups: list[Sequence[Job]], more: dict[str, Any]) -> str:
        parameters = self.parameters | more
        del parameters["submitit_folder"]
        executor = submitit.AutoExecutor(
            self._logs, "slurm", slurm_max_num_timeout=parameters.pop("max_num_timeout")
        )
        executor.update_parameters(
            **{key if key in _COMMON else f"slurm_{key}": value for key, value in parameters.items()}
        )
        try:
            submitted = executor.map_array(self.function, *zip(*map(self.arguments, groups), strict=True))
        except submitit.core.utils.FailedJobError as error:
            raise UserError(
                f"hardware=slurm: sbatch refused {counted(len(groups), 'job')}: {first_line(error)}. If the "
                "cluster limits your number of jobs, raise hardware.runs_per_job."
            ) from error
        return submitted[0].job_id.partition("_")[0]

    def _look(self, board: Board) -> None:
        try:
            queue = read_queue()
        except UserError as error:  # a busy controller must not end a sweep
            log.warning(f"{error} Trying again.")
            return
        running, again, reasons = [], [], Counter[str]()
        for job, own in list(self._followed.items()):
            entry = queue.get(own.place)
            own.entry, is_alive = entry or own.entry, entry is not None and not entry.has_ended
            own.ended_at = None if is_alive else own.ended_at or time.monotonic()
            if entry and entry.state == "PENDING":
                reasons[entry.reason] += 1
                continue
            if job.spec.context.prepare_only:
                has_outcome, cause = not is_alive, None
            else:
                with suppress(OSError):
                    list(job.spec.folder.path.iterdir())  # makes NFS look again
                failure = job.spec.folder.failure()
                cause = failure["error"] if failure and failure != own.earlier_failure else None
                has_outcome = job.spec.is_done() or (cause is not None and not is_alive)
            if has_outcome:
                board.end(job, None if job.spec.is_done() else cause)
                self._warn_of_an_unused_gpu(job)
            elif own.may_yet_finish:
                running += (
                    [job] if job.spec.context.prepare_only or self.store.claim(job.spec.id).owner() else []
                )
                continue
            elif own.may_resubmit and not (own.entry and own.entry.state == "CANCELLED"):
                again.append(job)
            else:
                board.end(job, job.fail(self._cause_of_death(own.entry)))
            del self._followed[job]
        if again:
            self._submit(again, runs_per_job=1, is_first=False)
        board.show(running, ", ".join(reason for reason, _ in reasons.most_common(2) if reason != "None"))

    def _warn_of_an_unused_gpu(self, job: Job) -> None:
        context, result = job.spec.context, job.spec.folder.result()
        was_wanted = context.cluster.gpus and context.hardware.device == "auto"
        if was_wanted and result and result["hardware"]["device"] == "cpu" and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"run {job.spec.id} had a GPU that PyTorch did not see, and used the CPU. Check "
                "hardware.setup and your PyTorch build. hardware.device=cuda makes this an error."
            )

    def _cause_of_death(self, entry: QueueEntry | None) -> str:
        if entry is None:
            return f"its SLURM job left the queue with no result. The logs are in {self._logs}."
        if entry.state == "CANCELLED":
            return "its SLURM job was cancelled."
        if entry.state == "OUT_OF_MEMORY":
            return "its SLURM job ran out of memory. Raise hardware.memory_gb."
        state = f"as {entry.state}" if entry.has_ended else "with no result"
        return f"its SLURM job ended {state}. See {self._logs / f'{entry.job_id}_0_log.out'}."

    def _say_what_remains(self) -> None:
        with suppress(UserError):
            queue, places = read_queue(), {own.place for own in self._followed.values()}
            alive = [queue[place] for place in places if place in queue and not queue[place].has_ended]
            if arrays := sorted({entry.job_id.partition("_")[0] for entry in alive}):
                running = sum(entry.state != "PENDING" for entry in alive)
                log.warning(
                    f"SLURM goes on with {running} running and {len(alive) - running} queued jobs. The same "
                    f"command attaches to them. To cancel them: scancel {' '.join(arrays)}"
                )

    @property
    def _logs(self) -> Path:
        return Path(self.parameters["submitit_folder"])
