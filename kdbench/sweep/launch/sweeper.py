"""Plans a sweep and runs its stages in turn. Each has three waves: teachers, shared caches, students."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from kdbench.console import counted, log
from kdbench.hydra_compat import ConfigLoaderImpl
from kdbench.runs import manifest
from kdbench.runs.keeping import keep_the_best, withdraw
from kdbench.runs.slurm_queue import keys_with_slurm
from kdbench.runs.store import Store
from kdbench.runs.tracking import TrackingConfig
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.compose.points import Choice
from kdbench.sweep.launch.picks import make_picks
from kdbench.sweep.launch.waves import Waves, waves_of
from kdbench.sweep.planning.plan import Plan, Stage, plan
from kdbench.sweep.search.stages import Search

_MOST_LISTED = 10


@dataclass
class SweepResult:
    """What a sweep that has run leaves for the command line: its manifest, failures and report settings."""

    store: Store
    manifest: manifest.Manifest
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by run id
    wants_report: bool = False
    wandb: TrackingConfig = field(default_factory=TrackingConfig)


def sweep(
    overrides: list[str],
    context: HydraContext,
    task_function: TaskFunction,
    master: DictConfig,
    composer: ConfigComposer | None = None,
) -> SweepResult | None:
    """Plans and checks a sweep, and runs its stages. Returns None for a dry run.

    `master` is the config from which Hydra makes the launcher.
    """
    composer = composer or ConfigComposer(
        cast(ConfigLoaderImpl, context.config_loader), master.hydra.job.config_name
    )
    planned = plan(overrides, composer)

    # These import torch, which planning puts off until the config has passed.
    from kdbench.sweep.launch.preflight import check_launcher, prepare_launch
    from kdbench.sweep.planning.describe import describe, describe_stage
    from kdbench.sweep.planning.estimate import disk_warnings
    from kdbench.sweep.planning.model_checks import check_models

    check_launcher(planned, master)
    for line in describe(planned):
        log.info(line)
    for warning in (*planned.warnings, *disk_warnings(planned)):
        log.warning(warning)
    if not planned.dry_run:
        prepare_launch(planned)
    check_models(planned)
    if planned.dry_run:
        return None
    runner = _StageRunner(planned)
    with waves_of(planned, context, task_function, master) as waves:
        for index, stage in enumerate(planned.stages):
            if index:
                stage = planned.planner.with_picks(stage.spec, runner.picks)
                log.info("\n".join(["", *describe_stage(stage, planned)]))
                for warning in stage.warnings:
                    log.warning(warning)
            runner.run(stage, waves)
    for warning in runner.closing_warnings():
        log.warning(warning)
    wants_report = bool(planned.axes) if planned.report == "auto" else planned.report
    return SweepResult(planned.store, runner.record(), runner.failures, wants_report, planned.wandb)


@dataclass
class _StageRunner:
    """Runs the stages of a plan one at a time, and keeps their picks and failures."""

    planned: Plan
    begun: list[Stage] = field(default_factory=list)
    picks: dict[Search, tuple[Choice, ...]] = field(default_factory=dict)
    records: dict[str, list[manifest.Pick]] = field(default_factory=dict)  # by stage
    failures: dict[str, str] = field(default_factory=dict)
    lost_bests: list[str] = field(default_factory=list)  # a warning for each

    def run(self, stage: Stage, waves: Waves) -> None:
        """Launches a stage's three waves, then makes its picks."""
        from kdbench.sweep.launch.prefetch import tokenize
        from kdbench.sweep.launch.sharing import preparations
        from kdbench.sweep.planning.stored_models import settle_best

        store, launched = self.planned.store, self.planned.planner.launched
        self.begun.append(stage)
        self.record().save(store)
        with suppress(Exception):  # the runs that it concerns will meet it too, and record it
            tokenize(run.spec for run in stage.runs if run.is_pending)
        # What failed in an earlier stage would only fail again.
        teachers = [
            stage.placed(run) for run in stage.teachers if run.is_pending and run.spec.id not in self.failures
        ]
        self.failures |= waves.launch(teachers)
        pending = [run for run in stage.students if run.is_pending and run.spec.id not in self.failures]
        orphans = {run.spec.id: run.teacher_id for run in pending if run.teacher_id in self.failures}
        self.failures |= {run: f"its teacher, run {teacher}, failed." for run, teacher in orphans.items()}
        students = [stage.placed(run) for run in pending if run.spec.id not in orphans]
        begun = {run.spec.id for run in stage.students if run.state in ("done", "resume")} | keys_with_slurm(
            store
        )
        finished = (run.spec for run in stage.students if students and run.state == "done")
        waves.launch(preparations([*students, *finished], begun))
        for result in filter(None, (run.result for run in pending)):
            withdraw(store, result)
        self.failures |= waves.launch(students)
        launched |= {spec.id for spec in (*teachers, *students)}
        for run in stage.runs:  # what a kill just after a run's end left undone
            if run.state == "done" and run.result:
                shutil.rmtree(run.spec.folder.checkpoints, ignore_errors=True)
                with suppress(OSError):
                    keep_the_best(store, run.result)
        contestants = (run.spec for run in stage.students if run.spec.context.keep == "best")
        self.lost_bests += settle_best(store, (spec.with_context(group=waves.group) for spec in contestants))
        if stage.spec.picks:
            self.records[stage.spec.name] = make_picks(stage, store, self.picks)
            self.record().save(store)

    def closing_warnings(self) -> Iterator[str]:
        """Yields the warnings that bear on results, since what a job says on a cluster stays in its log."""
        from kdbench.training.fallbacks import lacked_its_cache

        yield from self.lost_bests[:_MOST_LISTED]
        if (more := len(self.lost_bests) - _MOST_LISTED) > 0:
            yield f"keep=best: {more} more groups lack their best run's weights. force=true trains all again."
        results = (self.planned.store.run(run).result() for run in sorted(self.planned.planner.launched))
        if live := [
            result["id"] for result in results if result and lacked_its_cache(result.get("warnings", ()))
        ]:
            yield (
                f"{counted(len(live), 'run')} ({', '.join(live[:3])}{', ...' * bool(live[3:])}) could not "
                "write the teacher's cache, and a live teacher rounds differently. result.json says so under "
                "`warnings`. For the same weights as with the cache, free some space and add force=true."
            )

    def record(self) -> manifest.Manifest:
        """Returns the sweep's manifest as it stands."""
        planned = self.planned
        return manifest.Manifest(
            id=planned.id,
            name=planned.name,
            command=planned.command,
            axes=planned.axes,
            stages=list(self._stages()),
            settings={run.spec.id: run.settings for stage in self.begun for run in stage.runs},
            max_loss=planned.max_loss,
            seedless_ids={
                run.spec.id: run.spec.seedless_id for stage in self.begun for run in stage.students
            },
            fixed=planned.fixed,
            teachers={
                run.spec.id: run.teacher_id
                for stage in self.begun
                for run in stage.students
                if run.teacher_id
            },
        )

    def _stages(self) -> Iterator[manifest.Stage]:
        stages = [*self.begun, *self.planned.stages[len(self.begun) :]]
        for index, stage in enumerate(stages):
            spec, is_begun = stage.spec, index < len(self.begun)
            if spec.trains == "student" and stage.teachers and is_begun:
                needed = [run.spec.id for run in stage.teachers if run.state != "not needed"]
                yield manifest.Stage(name="teachers", role="teacher", runs=needed)
            runs = stage.teachers if spec.trains == "teacher" else stage.students
            yield manifest.Stage(
                name=spec.name,
                role=spec.trains,
                runs=[run.spec.id for run in runs] if is_begun else [],
                awaited=0 if is_begun else len(runs),
                is_search=spec.picks,
                picks=self.records.get(spec.name, []),
            )
