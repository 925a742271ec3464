"""A job is a file with one run's spec. Any launcher can carry its path to any machine."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig

from kdbench.console import show_messages
from kdbench.errors import OUT_OF_MEMORY, Interrupted
from kdbench.launchers.fork_server import import_for_forking
from kdbench.launchers.ranks.teams import execute_on_ranks, keeping_team
from kdbench.runs.store import now

if TYPE_CHECKING:
    from kdbench.training.spec import RunSpec

# How the cause of a failure begins if the run is owed one more try, alone.
CROWDED_OUT = f"{OUT_OF_MEMORY} beside other runs"
# How the cause ends if the user has cancelled the job, after which a search submits no more.
CANCELLED = "cancelled."
# A variable that the script of a SLURM job sets if its runs have several devices.
SPLIT_JOB = "KDBENCH_SPLIT_JOB"

_KEY = "+job.specs"
_SECONDS_TO_BE_KILLED = 900  # longer than any cluster's grace time


@dataclass(frozen=True)
class Job:
    """One run to launch, named by the path of its spec."""

    path: Path

    @classmethod
    def from_overrides(cls, overrides: Sequence[str]) -> "Job":
        """Returns the job whose file the last of the overrides names."""
        (path,) = cast(list[str], OverridesParser.create().parse_override(overrides[-1]).value())
        return cls(Path(path.replace(r"\${", "${")))

    @cached_property
    def spec(self) -> "RunSpec":
        from kdbench.training.spec import RunSpec

        return RunSpec.model_validate_json(self.path.read_bytes())

    @property
    def key(self) -> str:
        """The name of this work, which is the same in every launch of it."""
        if rung := self.spec.context.rung:  # the job of the rung before may still be alive
            return f"{self.spec.id}@{rung.share}"
        return f"prepare-{self.spec.id}" if self.spec.context.prepare_only else self.spec.id

    def fail(self, cause: str) -> str:
        """Records a failure that the run itself could not record, and returns `cause`."""
        if not self.spec.context.prepare_only:
            with suppress(OSError):
                self.spec.folder.fail(
                    {**self.spec.headline(), "error": cause, "traceback": None, "failed": now()}
                )
        return cause


def literal(path: Path) -> str:
    """Returns the path quoted in the grammar of overrides, safe from interpolation."""
    return QuotedString(str(path).replace("${", r"\${"), Quote.double).with_quotes()


def override_for(jobs: Sequence[Job]) -> str:
    """Returns the override that hands these jobs to `run_job`."""
    return f"{_KEY}=[{','.join(literal(job.path) for job in jobs)}]"


def run_job(config: DictConfig) -> str | None:
    """Runs the jobs in `config.job.specs`, as Hydra's task function. Returns the first failure's cause."""
    import_for_forking()
    jobs = [Job(Path(path)) for path in config.job.specs]
    is_shared = len(jobs) > 1 and jobs[0].spec.context.slots.runs_per_gpu > 1
    is_split = jobs[0].spec.context.hardware.devices_per_run > 1 and SPLIT_JOB in os.environ
    try:
        causes = (_run_split if is_split else _run_together if is_shared else _run_in_turn)(jobs)
    except Interrupted as stop:
        if os.getenv("SUBMITIT_EXECUTOR") == "slurm":
            _hand_back_to_slurm(stop.signal_number)
        raise
    return next(filter(None, causes), None)


def _run_in_turn(jobs: Sequence[Job]) -> list[str | None]:
    from kdbench.training.backend.devices import require_working_gpu

    causes: list[str | None] = []
    for job in jobs:
        if any(causes):
            require_working_gpu()  # else the job ends here, and its other runs get new ones
        causes.append(execute_on_ranks(job.spec))
    return causes


def _run_split(jobs: Sequence[Job]) -> list[str | None]:
    """Runs the jobs in turn on all the devices of a SLURM job, which has done nothing but import."""
    from kdbench.launchers.ranks.nodes import place_in_job
    from kdbench.launchers.ranks.team import Team

    with place_in_job(jobs[0].spec) as place, keeping_team(team := Team(place, is_fresh=True)):
        if 0 in place.ranks:
            return _run_in_turn(jobs)
        team.host()
    return []


def _run_together(jobs: Sequence[Job]) -> list[str | None]:
    """Runs the jobs side by side in a SLURM job, which has done nothing but import.

    Its launcher retries what is crowded out.
    """
    from kdbench.launchers.local import Pool
    from kdbench.launchers.slots import divide_job
    from kdbench.terms.user_modules import allow_imports_from
    from kdbench.training.loop.signals import StopRequests

    show_messages()
    allow_imports_from(jobs[0].spec.context.import_paths)  # to tell whether a run has reached its rung
    with StopRequests() as stop, closing(Pool(divide_job(jobs[0].spec.context.slots), in_job=True)) as pool:
        return pool.run(jobs, stop.honour)


def _hand_back_to_slurm(signal_number: int) -> None:
    """Lets SLURM requeue the job. Every run that was training has saved its checkpoint."""
    signal.raise_signal(signal_number)  # at a time limit, submitit's handler now requeues the job
    # After SIGTERM, SLURM requeues a pre-empted job only if it did not end by itself.
    time.sleep(_SECONDS_TO_BE_KILLED)
