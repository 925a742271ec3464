"""Plans every run of a sweep: checked, and with what is left to do of each."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from kdbench.errors import UserError
from kdbench.runs.identity import sweep_id
from kdbench.runs.store import Store
from kdbench.runs.tracking import TrackingConfig
from kdbench.startup import import_training
from kdbench.sweep.compose.axes import command_line_axes, format_value
from kdbench.sweep.compose.composer import ConfigComposer, RawConfig
from kdbench.sweep.compose.config import Config
from kdbench.sweep.compose.points import Choice, Point, format_overrides
from kdbench.sweep.compose.validation import resolve
from kdbench.sweep.planning.contests import Contest, idle_search_keys, plan_contests
from kdbench.sweep.planning.run_keys import idle_beside_runs, outlived_teachers, with_runs
from kdbench.sweep.planning.unused_keys import PlannedPoint, no_effect, unused_key_notes, unused_key_warnings
from kdbench.sweep.search.grid import GridExpander
from kdbench.sweep.search.searches import Search, StageSpec
from kdbench.sweep.search.stages import SweepSpec
from kdbench.terms.user_modules import allow_imports_from
from kdbench.training.settings import Cluster, Slots

if TYPE_CHECKING:
    from kdbench.sweep.planning.reuse import PlannedRun
    from kdbench.sweep.planning.specs import RunSpecBuilder
    from kdbench.training.spec import RunSpec

Resolved = tuple[Point, Config, RawConfig]


@dataclass(frozen=True)
class Stage:
    """One stage of a plan: its teacher and student runs, and the points among which each search picks."""

    spec: StageSpec
    teachers: "list[PlannedRun]"
    students: "list[PlannedRun]"
    members: dict[Search, list[tuple[Point, str]]]  # each point, with the run that it is judged by
    warnings: list[str]
    points: list[PlannedPoint]
    contests: list[Contest] = field(default_factory=list)  # none in a grid that is run in full

    @property
    def judged(self) -> "list[PlannedRun]":
        """The runs that the stage is for."""
        return self.teachers if self.spec.trains == "teacher" else self.students

    @property
    def trial_runs(self) -> int | None:
        """How many runs a sampler will propose in place of `judged`, which are then stand-ins; else None."""
        return sum((contest.trials or 0) * len(contest.first) for contest in self.contests) or None

    def joined(self, other: "Stage") -> "Stage":
        """Returns the stage with the runs and points of a further round of trials."""
        teachers, students = (
            list({run.spec.id: run for run in runs}.values())
            for runs in ([*self.teachers, *other.teachers], [*self.students, *other.students])
        )
        members = {search: [*own, *other.members.get(search, ())] for search, own in self.members.items()}
        return replace(self, teachers=teachers, students=students, members=members)

    @property
    def runs(self) -> "list[PlannedRun]":
        return [*self.teachers, *self.students]

    def placed(self, run: "PlannedRun") -> "RunSpec":
        """Returns the run's spec with the stage and the settings by which W&B groups it."""
        is_trial = self.spec.picks and run.spec.role == self.spec.trains
        return run.spec.with_context(stage=self.spec.name, is_trial=is_trial, settings=run.settings)

    @property
    def awaits_picks(self) -> bool:
        return any(search.parents or self.spec.sources[search] for search in self.spec.searches)


@dataclass
class Planner:
    """Plans a stage, also again once its parents' picks are known."""

    store: Store
    composer: ConfigComposer
    builder: "RunSpecBuilder"
    launched: set[str] = field(default_factory=set)  # by earlier stages, so that `force` redoes a run once
    picked: dict[Search, str] = field(default_factory=dict)  # the run that `pick:STAGE` stands for

    def stage(
        self, spec: StageSpec, points: Mapping[Search, Sequence[Resolved]], is_provisional: bool = False
    ) -> Stage:
        """Builds the runs of a stage's points, looks each up in the store, and plans its contests.

        `is_provisional` says that stand-ins take the place of earlier picks.
        """
        has_axes = any(point.space.axes for own in points.values() for point, _, _ in own)
        stage = self._runs(spec, points, is_provisional or (has_axes and spec.strategy.search == "tpe"))
        specs, data = {run.spec.id: run.spec for run in stage.judged}, self.builder.inputs.rows_by_digest
        contests = plan_contests(spec.strategy, stage.members, specs, data)
        racing = {run for contest in contests if contest.ladder.shares for run in contest.steps}
        if any(run.state == "redo" and run.result and run.spec.id in racing for run in stage.judged):
            stage.warnings.append(
                "finished runs are trained again, and those that lose at a rung will have no result. Their "
                f"old files stay in {self.store.root / 'replaced'}. sweep.search=grid finishes them all."
            )
        return replace(stage, contests=contests)

    def proposed(self, spec: StageSpec, points: Mapping[Search, list[Point]]) -> Stage:
        """Builds the runs of the points that a sampler has proposed."""
        return self._runs(spec, {search: _resolve(own) for search, own in points.items()}, False)

    def _runs(
        self, spec: StageSpec, points: Mapping[Search, Sequence[Resolved]], is_provisional: bool
    ) -> Stage:
        from kdbench.sweep.planning.reuse import PlannedRuns

        runs = PlannedRuns(self.store, self.launched, is_provisional)
        members: dict[Search, list[tuple[Point, str]]] = {search: [] for search in points}
        planned = []
        for search, search_points in points.items():
            for point, config, tree in search_points:
                with _naming(point):
                    picks = {name: self.picked[own] for name, own in search.named_in(point).items()}
                    if (filled := with_runs(point, picks)) is not point:
                        config, tree = resolve(filled)
                    student, teacher = self.builder.build(filled, config, tree)
                planned.append(PlannedPoint(point, config, student))
                if spec.picks and not search.searched(point) and search not in spec.named:
                    continue  # there is nothing to choose among
                if search in spec.named and config.keep == "none":
                    student = student.with_context(keep="best")
                student = student.with_context(contest=f"{spec.name} {point.varied.get('case')}")
                judged = teacher if spec.trains == "teacher" else student
                runs.add(student if judged is student else None, teacher, point.varied, config)
                members[search] += [(point, judged.id)] if judged else []
        teachers, students = runs.teachers(), runs.students()
        warnings = [*runs.warnings(), *outlived_teachers(self.store, students, teachers)]
        return Stage(spec, teachers, students, members, warnings, planned)

    def expect_picks(self, stage: Stage) -> None:
        """Lets the first run of each search that a later stage names stand in for its pick."""
        judged = {run.spec.id: run.spec for run in stage.judged}
        for search in stage.spec.named:
            if not stage.members[search]:
                raise UserError(
                    f"pick:{stage.spec.name}: that stage trains only teachers, and this teacher is not "
                    "fine-tuned. Set teacher.finetune=true, or name another stage."
                )
            self.picked[search] = stage.members[search][0][1]
            self.builder.run_models.expect(judged[self.picked[search]])

    def with_picks(self, spec: StageSpec, picks: Mapping[Search, Sequence[Choice]]) -> Stage:
        """Plans a stage again with its parents' picks, and without the searches that lack one."""
        self.builder.run_models.stand_ins.clear()
        ready = (
            search for search in spec.searches if picks.keys() >= {*search.parents, *spec.sources[search]}
        )
        expander = GridExpander(self.composer)
        return self.stage(spec, {search: _resolve(search.points(picks, expander)) for search in ready})


@dataclass(frozen=True)
class Plan:
    """A checked sweep: its stages and runs, and what to tell the user before launch."""

    name: str
    command: str
    planner: Planner
    dry_run: bool
    axes: dict[str, list[Any]]  # those with several values
    fixed: dict[str, Any]  # what places a run in a report, as far as all runs share it
    stages: list[Stage]  # those that await picks are planned with stand-ins for them
    max_loss: float | None
    report: bool | Literal["auto"]
    wandb: TrackingConfig  # of its summary run
    skipped: list[str]  # the checks that a dry run could not make; its ids are then placeholders
    notes: list[str]  # how the user's files were read
    warnings: list[str]

    @property
    def store(self) -> Store:
        return self.planner.store

    @cached_property
    def id(self) -> str:
        sampled = (stage for stage in self.stages if stage.trial_runs)
        samplers = [f"{stage.spec.strategy.model_dump_json()} {stage.trial_runs}" for stage in sampled]
        return sweep_id([*(run.spec.id for run in self.runs), *samplers])

    @cached_property
    def shares_trained(self) -> dict[str, float]:
        """By run id: what a search trains on average, as a multiple of the run's own steps."""
        shares: dict[str, float] = {}
        for contest in (contest for stage in self.stages for contest in stage.contests):
            whole = contest.mean_steps * len(contest.entrants)
            shares |= dict.fromkeys(contest.steps, contest.planned_steps() / whole)
        return shares

    @property
    def teachers(self) -> "list[PlannedRun]":
        """The teacher runs of the first stage."""
        return self.stages[0].teachers

    @property
    def students(self) -> "list[PlannedRun]":
        """The student runs of the first stage that has any."""
        return next((stage.students for stage in self.stages if stage.students), [])

    @cached_property
    def runs(self) -> "list[PlannedRun]":
        """The runs of all stages, each once."""
        runs = (run for stage in reversed(self.stages) for run in reversed(stage.runs))
        return list({run.spec.id: run for run in runs}.values())[::-1]

    @property
    def pending(self) -> "list[PlannedRun]":
        """The runs that may yet be trained. A sampler's stand-ins count, whatever the store has of them."""
        stand_ins = {run.spec.id for stage in self.stages if stage.trial_runs for run in stage.judged}
        return [run for run in self.runs if run.is_pending or run.spec.id in stand_ins]


def plan(overrides: Sequence[str], composer: ConfigComposer | None = None) -> Plan:
    """Returns the plan for a command's overrides, and launches nothing. Raises `UserError` if one is bad."""
    composer = composer or ConfigComposer.open()
    import_paths = (*composer.user_folders, str(Path.cwd()))
    allow_imports_from(import_paths)
    sweep = SweepSpec.from_overrides(overrides, composer)
    resolved = {search: _resolve(points) for search, points in sweep.first_points().items()}
    points = [point for search_points in resolved.values() for point, _, _ in search_points]
    configs = [config for search_points in resolved.values() for _, config, _ in search_points]
    store, dry_run = Store(Path(_the_only("output_dir", configs))), _the_only("dry_run", configs)
    for key in ("devices_per_run", *Slots.model_fields, *Cluster.model_fields):
        if len({getattr(config.hardware, key) for config in configs}) > 1:
            raise UserError(f"hardware.{key} cannot be swept. Give it one value.")
    _make_writable(store.root)

    # Imported this late so that a slip in the config is refused before torch takes its seconds to load.
    import_training()
    from kdbench.sweep.planning.inputs import InputResolver
    from kdbench.sweep.planning.specs import RunSpecBuilder
    from kdbench.sweep.planning.stored_models import check_stored_checkpoints
    from kdbench.sweep.planning.task_keys import check_task_keys

    program, inputs = _program(composer), InputResolver(store.cache, dry_run)
    planner = Planner(store, composer, RunSpecBuilder(inputs, program, import_paths))
    stages: list[Stage] = []
    for spec in sweep.stages.values():  # all but the first are planned again
        of_stage = {search: resolved[search] for search in spec.searches}
        stages.append(planner.stage(spec, of_stage, is_provisional=bool(stages)))
        planner.expect_picks(stages[-1])
    check_stored_checkpoints(run.spec for stage in stages for run in stage.runs if run.is_pending)
    planned = [point for stage in stages for point in stage.points]
    given, runs = command_line_axes(overrides, composer), [run for stage in stages for run in stage.runs]
    unused = unused_key_warnings(given, planned, runs)
    unused += check_task_keys(points, [run.spec for run in runs], not inputs.skipped)
    unused += no_effect(idle_beside_runs(given, planned))
    contests = [contest for stage in stages for contest in stage.contests]
    idle = idle_search_keys(stages[0].spec.searches[0].grid.strategy, contests)
    unused += no_effect({axis.key: idle[axis.key] for axis in given if axis.key in idle})
    return Plan(
        name=_name(points, configs),
        command=shlex.join([*program, *(["-m"] if len(points) > 1 else []), *overrides]),
        planner=planner,
        dry_run=dry_run,
        axes=_varying(points),
        fixed=_fixed(configs),
        stages=stages,
        max_loss=sweep.max_loss,
        report=configs[0].report.enabled,
        wandb=configs[0].wandb,
        skipped=inputs.skipped,
        notes=[*dict.fromkeys(inputs.remarks.notes), *unused_key_notes(given, planned)],
        warnings=[*dict.fromkeys(inputs.remarks.warnings), *sweep.warnings, *stages[0].warnings, *unused],
    )


def _varying(points: list[Point]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for axis in {id(axis): axis for point in points for axis, _ in point.choices}.values():
        if len(axis.values) > 1 or axis.key == "case":
            known = {format_value(value): value for value in (*axes.get(axis.key, ()), *axis.values)}
            axes[axis.key] = list(known.values())
    return axes


def _fixed(configs: list[Config]) -> dict[str, Any]:
    keys = ("task", "method", "max_train", "max_eval")
    values = zip(
        *((config.task.name, config.method.name, config.max_train, config.max_eval) for config in configs),
        strict=True,
    )
    return {key: column[0] for key, column in zip(keys, values, strict=True) if len(set(column)) == 1}


def _resolve(points: list[Point]) -> list[Resolved]:
    resolved = []
    for point in points:
        with _naming(point):
            resolved.append((point, *resolve(point)))
    return resolved


@contextmanager
def _naming(point: Point) -> Iterator[None]:
    """Adds the point to a refusal that does not already name it."""
    try:
        yield
    except UserError as error:
        settings = [format_overrides({key: value}) for key, value in point.varied.items()]
        if all(setting in str(error) for setting in settings):
            raise
        raise UserError(f"{error}\nThis is at the point {' '.join(settings)}.") from error


def _the_only(key: str, configs: list[Config]) -> Any:
    values = {getattr(config, key) for config in configs}
    if len(values) > 1:
        raise UserError(f"{key} cannot be swept. Give it one value.")
    return values.pop()


def _make_writable(root: Path) -> None:
    try:
        (root / "cache").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"output_dir: cannot write to {root} ({error.strerror}). Name another folder."
        ) from error


def _program(composer: ConfigComposer) -> tuple[str, ...]:
    folders = [word for folder in composer.user_folders for word in ("--config-dir", folder)]
    name = [] if composer.config_name == "config" else ["--config-name", composer.config_name]
    return ("kdbench", "run", *folders, *name)


def _name(points: list[Point], configs: list[Config]) -> str:
    sweeps = {name for point in points for axis, name in point.choices if axis.key == "sweep" and name}
    methods, tasks = {config.method.name for config in configs}, {config.task.name for config in configs}
    parts = [sweeps] if sweeps else [methods, tasks]
    return "-".join("+".join(sorted(part)) if len(part) <= 3 else "many" for part in parts).replace("/", "_")
