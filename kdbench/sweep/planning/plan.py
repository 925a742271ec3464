"""`plan(overrides)`: every run of a sweep, checked, with what is left to do of each."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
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
from kdbench.sweep.planning.unused_keys import PlannedPoint, idle_keys, idle_notes
from kdbench.sweep.search.grid import GridExpander
from kdbench.sweep.search.stages import Search, StageSpec, SweepSpec
from kdbench.training.settings import Cluster, Slots

if TYPE_CHECKING:
    from kdbench.sweep.planning.reuse import PlannedRun
    from kdbench.sweep.planning.specs import RunSpecBuilder
    from kdbench.training.spec import RunSpec

Resolved = tuple[Point, Config, RawConfig]


@dataclass(frozen=True)
class Stage:
    outline: StageSpec
    teachers: "list[PlannedRun]"
    students: "list[PlannedRun]"
    members: dict[Search, list[tuple[Point, str]]]  # each point, with the run that it is judged by
    warnings: list[str]
    points: list[PlannedPoint]

    @property
    def runs(self) -> "list[PlannedRun]":
        return [*self.teachers, *self.students]

    def placed(self, run: "PlannedRun") -> "RunSpec":
        """With what W&B groups it by."""
        is_trial = self.outline.picks and run.spec.role == self.outline.trains
        return run.spec.with_context(stage=self.outline.name, is_trial=is_trial, settings=run.settings)

    @property
    def awaits_picks(self) -> bool:
        return any(search.parents for search in self.outline.searches)


@dataclass
class Planner:
    """Plans a stage, also again once its parents' picks are known."""

    store: Store
    composer: ConfigComposer
    maker: "RunSpecBuilder"
    launched: set[str] = field(default_factory=set)  # by earlier stages, so that `force` redoes a run once

    def stage(
        self, outline: StageSpec, points: Mapping[Search, Sequence[Resolved]], is_provisional: bool = False
    ) -> Stage:
        from kdbench.sweep.planning.reuse import PlannedRuns

        roster = PlannedRuns(self.store, self.launched, is_provisional)
        members: dict[Search, list[tuple[Point, str]]] = {search: [] for search in points}
        planned = []
        for search, own in points.items():
            for point, config, tree in own:
                with _naming(point):
                    student, teacher = self.maker.make(point, config, tree)
                planned.append(PlannedPoint(point, config, student))
                if outline.picks and not search.searched(point):
                    continue  # there is nothing to choose among
                student = student.with_context(contest=f"{outline.name} {point.varied.get('case')}")
                judged = teacher if outline.trains == "teacher" else student
                roster.add(student if judged is student else None, teacher, point.varied, config)
                members[search] += [(point, judged.id)] if judged else []
        return Stage(outline, roster.teachers(), roster.students(), members, roster.warnings(), planned)

    def with_picks(self, outline: StageSpec, picks: Mapping[Search, Sequence[Choice]]) -> Stage:
        """Without the searches that lack a parent's pick."""
        ready = (search for search in outline.searches if all(parent in picks for parent in search.parents))
        expansion = GridExpander(self.composer)
        return self.stage(outline, {search: _resolve(search.points(picks, expansion)) for search in ready})


@dataclass(frozen=True)
class Plan:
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
        return sweep_id(run.spec.id for run in self.runs)

    @property
    def teachers(self) -> "list[PlannedRun]":
        return self.stages[0].teachers

    @property
    def students(self) -> "list[PlannedRun]":
        """Of the first stage that has any."""
        return next((stage.students for stage in self.stages if stage.students), [])

    @cached_property
    def runs(self) -> "list[PlannedRun]":
        runs = (run for stage in reversed(self.stages) for run in reversed(stage.runs))
        return list({run.spec.id: run for run in runs}.values())[::-1]

    @property
    def pending(self) -> "list[PlannedRun]":
        return [run for run in self.runs if run.is_pending]


def plan(overrides: Sequence[str], composer: ConfigComposer | None = None) -> Plan:
    composer = composer or ConfigComposer.open()
    outline = SweepSpec.from_overrides(overrides, composer)
    resolved = {search: _resolve(points) for search, points in outline.first_points().items()}
    points = [point for own in resolved.values() for point, _, _ in own]
    configs = [config for own in resolved.values() for _, config, _ in own]
    store, dry_run = Store(Path(_the_only("output_dir", configs))), _the_only("dry_run", configs)
    for key in (*Slots.model_fields, *Cluster.model_fields):
        if len({getattr(config.hardware, key) for config in configs}) > 1:
            raise UserError(f"hardware.{key} cannot be swept. Give it one value.")
    _make_writable(store.root)

    # Imported this late so that a slip in the config is refused before torch takes its seconds to load.
    import_training()
    from kdbench.sweep.planning.inputs import InputResolver
    from kdbench.sweep.planning.specs import RunSpecBuilder
    from kdbench.sweep.planning.stored_models import check_stored_checkpoints
    from kdbench.sweep.planning.task_keys import check_task_keys
    from kdbench.terms.catalog import allow_imports_from

    import_paths = (*composer.user_folders, str(Path.cwd()))
    allow_imports_from(import_paths)
    program, inputs = _program(composer), InputResolver(store.cache, dry_run)
    planner = Planner(store, composer, RunSpecBuilder(inputs, program, import_paths))
    stages = [
        planner.stage(
            stage, {search: resolved[search] for search in stage.searches}, is_provisional=index > 0
        )
        for index, stage in enumerate(outline.stages.values())  # all but the first are planned again
    ]
    check_stored_checkpoints(run.spec for stage in stages for run in stage.runs if run.is_pending)
    planned = [point for stage in stages for point in stage.points]
    given, runs = command_line_axes(overrides, composer), [run for stage in stages for run in stage.runs]
    idle = idle_keys(given, planned, runs)
    idle += check_task_keys(points, [run.spec for run in runs], not inputs.skipped)
    return Plan(
        name=_name(points, configs),
        command=shlex.join([*program, *(["-m"] if len(points) > 1 else []), *overrides]),
        planner=planner,
        dry_run=dry_run,
        axes=_varying(points),
        fixed=_fixed(configs),
        stages=stages,
        max_loss=outline.max_loss,
        report=configs[0].report.enabled,
        wandb=configs[0].wandb,
        skipped=inputs.skipped,
        notes=[*dict.fromkeys(inputs.remarks.notes), *idle_notes(given, planned)],
        warnings=[*dict.fromkeys(inputs.remarks.warnings), *stages[0].warnings, *idle],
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
        *((own.task.name, own.method.name, own.max_train, own.max_eval) for own in configs), strict=True
    )
    return {key: own[0] for key, own in zip(keys, values, strict=True) if len(set(own)) == 1}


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
