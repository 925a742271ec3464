"""Hands runs to a Hydra launcher, a wave at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir, mkdtemp
from typing import TYPE_CHECKING, cast

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from kdbench.errors import UserError, first_line
from kdbench.escaping import for_omegaconf
from kdbench.hydra_compat import job_error
from kdbench.launchers.jobs import Job, literal, override_for
from kdbench.launchers.ranks.teams import keeping_team
from kdbench.runs.tracking import group_name
from kdbench.sweep.compose.names import is_well_formed
from kdbench.sweep.planning.plan import Plan

if TYPE_CHECKING:
    from kdbench.training.spec import RunSpec


@dataclass
class Waves:
    """Writes runs to job files, and hands them to one Hydra launcher."""

    launcher: Launcher
    common: list[str]  # the overrides of every job
    folder: Path
    group: str
    launched: int = 0

    def launch(self, runs: "list[RunSpec]") -> dict[str, str]:
        """Launches the runs and waits for them. Returns the cause of each failure, by run id."""
        if not runs:
            return {}
        jobs = [Job(self.folder / f"{self.launched + index}.json") for index in range(len(runs))]
        try:
            for job, run in zip(jobs, runs, strict=True):
                job.path.write_text(run.with_context(group=self.group).model_dump_json(), encoding="utf-8")
        except OSError as error:
            raise UserError(f"output_dir: cannot write to {self.folder} ({error.strerror}).") from error
        overrides = [[*self.common, override_for([job])] for job in jobs]
        returns = self.launcher.launch(overrides, initial_job_idx=self.launched)
        self.launched += len(jobs)
        return {run.id: cause for run, job in zip(runs, returns, strict=True) if (cause := _cause(job))}


@contextmanager
def waves_of(
    planned: Plan, context: HydraContext, task_function: TaskFunction, master: DictConfig
) -> Iterator[Waves]:
    """Instantiates the configured launcher for a plan, and closes it afterwards."""
    folder = use_sweep_folder(planned, master)
    launcher = Plugins.instance().instantiate_launcher(context, task_function, master)
    # Hydra puts a job's folder into its config unescaped. A job keeps nothing there.
    subdir = "." if is_well_formed(str(folder)) else literal(Path(gettempdir()))
    common = [
        *master.hydra.overrides.task,
        f"hydra.sweep.dir={literal(folder)}",
        f"hydra.sweep.subdir={subdir}",
    ]
    # A folder of its own, since another launch of this sweep may differ in hardware or in `force`.
    (planned.store.cache / "jobs").mkdir(exist_ok=True)
    jobs = Path(mkdtemp(dir=planned.store.cache / "jobs"))
    try:
        with keeping_team():
            yield Waves(launcher, common, jobs, group_name(planned.name, planned.id))
    finally:
        if hasattr(launcher, "launches"):
            launcher.launches.close()
    shutil.rmtree(jobs, ignore_errors=True)  # only after a regular end: else a cluster may still need them


def use_sweep_folder(planned: Plan, master: DictConfig) -> Path:
    """Sets `hydra.sweep.dir` to the sweep's folder, so that a launcher logs there, and returns it."""
    folder = planned.store.sweep(planned.id)
    OmegaConf.update(master, "hydra.sweep.dir", for_omegaconf(folder))
    return folder


def _cause(job: JobReturn) -> str | None:
    if job.status == JobStatus.COMPLETED:
        return cast(str | None, job.return_value)
    error = job_error(job)
    return f"{type(error).__name__}: {first_line(error)}"
