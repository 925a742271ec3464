"""Plans a sweep and hands its jobs to a Hydra launcher in waves: the teachers, then the students."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from kdbench.console import log
from kdbench.errors import first_line
from kdbench.files import write_text
from kdbench.runs.manifest import Manifest, Stage
from kdbench.runs.store import Store
from kdbench.runs.tracking import sync_advice
from kdbench.sweep.axes import spell
from kdbench.sweep.library import Library
from kdbench.sweep.plan import Plan, plan

if TYPE_CHECKING:
    from kdbench.training.spec import RunSpec


@dataclass
class Outcome:
    store: Store
    manifest: Manifest
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by run id
    advice: str | None = None


def sweep(
    overrides: list[str], context: HydraContext, task_function: TaskFunction, master: DictConfig
) -> Outcome | None:
    """`master` is the config from which Hydra makes the launcher. A dry run has no outcome."""
    planned = plan(
        overrides, Library(cast(ConfigLoaderImpl, context.config_loader), master.hydra.job.config_name)
    )

    # These import torch, which planning puts off until the config has passed.
    from kdbench.sweep.describe import describe
    from kdbench.sweep.preflight import check_ready_teachers, prepare_launch
    from kdbench.sweep.sharing import preparations

    unchecked = check_ready_teachers(planned)
    for line in (*describe(planned), *(f"Skipped check: {check}" for check in unchecked)):
        log.info(line)
    for warning in planned.warnings:
        log.warning(warning)
    if planned.dry_run:
        return None
    is_offline = prepare_launch(planned, runs_here=master.hydra.runtime.choices["hydra/launcher"] == "basic")
    outcome = Outcome(
        planned.store, _manifest(planned), advice=sync_advice(planned.store.root) if is_offline else None
    )
    outcome.manifest.save(planned.store)
    with _waves(planned, context, task_function, master) as waves:
        outcome.failures |= waves.launch([run.spec for run in planned.teachers if run.is_pending])
        pending = [run for run in planned.students if run.is_pending]
        orphans = {run.spec.id: run.teacher_id for run in pending if run.teacher_id in outcome.failures}
        outcome.failures |= {run: f"its teacher, run {teacher}, failed." for run, teacher in orphans.items()}
        students = [run.spec for run in pending if run.spec.id not in orphans]
        waves.launch(preparations(students))
        outcome.failures |= waves.launch(students)
    return outcome


@dataclass
class _Waves:
    launcher: Launcher
    common: list[str]  # the overrides of every job
    folder: Path
    group: str
    launched: int = 0

    def launch(self, runs: "list[RunSpec]") -> dict[str, str]:
        """Gives the causes of the runs that failed."""
        if not runs:
            return {}
        jobs = []
        for run in runs:
            path = self.folder / f"{run.id}.json"
            write_text(path, run.within(group=self.group).model_dump_json())
            jobs.append([*self.common, f"+job.spec={_literal(path)}"])
        returns = self.launcher.launch(jobs, initial_job_idx=self.launched)
        self.launched += len(jobs)
        return {run.id: cause for run, job in zip(runs, returns, strict=True) if (cause := _cause(job))}


@contextmanager
def _waves(
    planned: Plan, context: HydraContext, task_function: TaskFunction, master: DictConfig
) -> Iterator[_Waves]:
    folder = planned.store.sweep(planned.id)
    OmegaConf.update(master, "hydra.sweep.dir", str(folder).replace("${", r"\${"))
    launcher = Plugins.instance().instantiate_launcher(context, task_function, master)
    common = [*master.hydra.overrides.task, f"hydra.sweep.dir={_literal(folder)}", "hydra.sweep.subdir=."]
    # A folder of its own, since another launch of this sweep may differ in hardware or in `force`.
    with TemporaryDirectory(dir=folder, prefix="jobs-", ignore_cleanup_errors=True) as jobs:
        yield _Waves(launcher, common, Path(jobs), f"{planned.name}-{planned.id[:8]}")


def _manifest(planned: Plan) -> Manifest:
    stages = [
        Stage(name=f"{role}s", role=role, runs=[run.spec.id for run in runs])
        for role, runs in (("teacher", planned.teachers), ("student", planned.students))
        if runs
    ]
    settings = {run.spec.id: run.settings for run in planned.runs}
    return Manifest(
        id=planned.id,
        name=planned.name,
        command=planned.command,
        axes=planned.axes,
        stages=stages,
        settings=settings,
    )


def _literal(path: Path) -> str:
    return spell(str(path).replace("${", r"\${"))


def _cause(job: JobReturn) -> str | None:
    if job.status == JobStatus.COMPLETED:
        return cast(str | None, job.return_value)
    error = job._return_value  # the public property would print it and raise it
    return f"{type(error).__name__}: {first_line(error)}"
