"""Runs a plan's stages. Each has three waves: teachers, shared caches, students. A search adds more."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kdbench.console import counted, log
from kdbench.runs import manifest
from kdbench.runs.keeping import keep_the_best, withdraw
from kdbench.runs.rungs import SearchRecord
from kdbench.runs.slurm_queue import keys_with_slurm
from kdbench.sweep.compose.points import Choice
from kdbench.sweep.launch.picks import make_picks
from kdbench.sweep.launch.races import Judge, Race, was_cancelled
from kdbench.sweep.launch.waves import Waves
from kdbench.sweep.planning.contests import Contest, Entrant
from kdbench.sweep.planning.plan import Plan, Stage
from kdbench.sweep.search.searches import Search

if TYPE_CHECKING:
    from kdbench.training.spec import RunSpec

_MOST_LISTED = 10


@dataclass
class StageRunner:
    """Runs the stages of a plan one at a time, and keeps their picks and failures."""

    planned: Plan
    begun: list[Stage] = field(default_factory=list)
    picks: dict[Search, tuple[Choice, ...]] = field(default_factory=dict)
    records: dict[str, list[manifest.Pick]] = field(default_factory=dict)  # by stage
    failures: dict[str, str] = field(default_factory=dict)
    lost_bests: list[str] = field(default_factory=list)  # a warning for each
    left_behind: set[str] = field(default_factory=set)  # the runs that lost at a rung
    unproposed: int = 0  # the runs that a sampler still owes the last stage that has begun

    def run(self, stage: Stage, waves: Waves) -> None:
        """Trains a stage, or as much of it as its search asks for, and then makes its picks."""
        from kdbench.sweep.planning.stored_models import settle_best

        store = self.planned.store
        self.begun.append(stage)
        if stage.trial_runs:
            self._run_trials(stage, waves)
        else:
            self._save()
            self._train(stage, waves, {contest: list(contest.entrants) for contest in stage.contests})
        stage = self.begun[-1]
        if stage.spec.picks:
            self.records[stage.spec.name] = make_picks(stage, store, self.picks, self.left_behind)
            self._keep_picked(stage, waves)
        contestants = (run.spec for run in stage.students if run.spec.context.keep == "best")
        self.lost_bests += settle_best(store, (spec.with_context(group=waves.group) for spec in contestants))
        if stage.spec.picks or stage.contests:
            self._save()

    def _keep_picked(self, stage: Stage, waves: Waves) -> None:
        """Tells the planner which runs `pick:STAGE` stands for, and trains again those without a model."""
        from kdbench.sweep.launch.picked_runs import picked_runs, restorations

        picked = dict(picked_runs(stage, self.records[stage.spec.name], self.planned.store))
        for wave in restorations(stage, picked.values()):
            self.failures |= waves.launch(wave)
        for search, run in picked.items():
            self.planned.planner.picked[search] = run.spec.id
            if run.spec.id in self.failures:
                del self.picks[search]

    def paused(self) -> list[str]:
        """Returns the runs that lost at a rung, and that nothing has finished since."""
        return [run for run in self.left_behind if not self.planned.store.run(run).result()]

    def _run_trials(self, stage: Stage, waves: Waves) -> None:
        from kdbench.sweep.launch.trials import Trials  # which imports Optuna

        trials = Trials(stage, self.planned.planner)
        for number, proposed in enumerate(trials.rounds(), 1):
            self.begun[-1], self.unproposed = trials.so_far, trials.awaited
            self._save()
            log.info(f"\nRound {number} of the search: {counted(len(proposed.judged), 'run')}")
            for warning in proposed.warnings:
                log.warning(warning)
            self._train(proposed, waves, trials.fields, trials.judge)
            if was_cancelled(self.failures):
                return
        self.unproposed = trials.awaited

    def _train(
        self, stage: Stage, waves: Waves, fields: Mapping[Contest, list[Entrant]], judge: Judge | None = None
    ) -> None:
        """Launches a stage's three waves. The entrants of `fields` go through their rungs first."""
        from kdbench.sweep.launch.prefetch import tokenize
        from kdbench.sweep.launch.sharing import preparations

        def launch(specs: "Sequence[RunSpec]", role: str) -> None:
            self.planned.planner.launched |= {spec.id for spec in specs}
            if fields and role == stage.spec.trains:
                race = Race(waves, {run.spec.id: stage.placed(run) for run in stage.judged}, self.failures)
                finalists = race.run(fields, judge) - self.failures.keys()
                self.left_behind |= race.left_behind
                specs = [spec for spec in specs if spec.id in finalists and not spec.is_done()]
                if specs and any(contest.ladder.shares for contest in fields):
                    log.info(f"\nTraining {counted(len(specs), 'run')} to the end")
            self.failures |= waves.launch(list(specs))

        store = self.planned.store
        with suppress(Exception):  # the runs that it concerns will meet it too, and record it
            tokenize(run.spec for run in stage.runs if run.is_pending)
        # What failed in an earlier stage would only fail again.
        teachers = (run for run in stage.teachers if run.is_pending and run.spec.id not in self.failures)
        launch([stage.placed(run) for run in teachers], "teacher")
        pending = [run for run in stage.students if run.is_pending and run.spec.id not in self.failures]
        orphans = {run.spec.id: run.teacher_id for run in pending if run.teacher_id in self.failures}
        self.failures |= {run: f"its teacher, run {teacher}, failed." for run, teacher in orphans.items()}
        students = [stage.placed(run) for run in pending if run.spec.id not in orphans]
        # Earlier rounds of trials count too, since they have filled the cache that this one shares.
        own, everyone = {run.spec.id for run in stage.students}, self.begun[-1].students
        earlier = [run for run in everyone if run.state == "done" or run.spec.id not in own]
        begun = {run.spec.id for run in earlier} | keys_with_slurm(store)
        begun |= {run.spec.id for run in stage.students if run.state in ("resume", "paused")}
        waves.launch(preparations([*students, *(run.spec for run in earlier if students)], begun))
        for result in filter(None, (run.result for run in pending)):
            withdraw(store, result)
        launch(students, "student")
        for run in stage.runs:  # what a kill just after a run's end left undone
            if run.state == "done" and run.result:
                shutil.rmtree(run.spec.folder.checkpoints, ignore_errors=True)
                with suppress(OSError):
                    keep_the_best(store, run.result)

    def _save(self) -> None:
        proposed = [stage.spec.name for stage in self.begun if stage.trial_runs]
        search = SearchRecord(left_behind=sorted(self.left_behind), proposed=proposed)
        search.save(self.planned.store, self.planned.id)
        self.record().save(self.planned.store)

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
            awaited = self.unproposed * (index + 1 == len(self.begun) and bool(stage.trial_runs))
            yield manifest.Stage(
                name=spec.name,
                role=spec.trains,
                runs=[run.spec.id for run in stage.judged] if is_begun else [],
                awaited=awaited if is_begun else stage.trial_runs or len(stage.judged),
                is_search=spec.picks,
                picks=self.records.get(spec.name, []),
            )
