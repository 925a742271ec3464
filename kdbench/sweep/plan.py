"""`plan(overrides)`: every run of a sweep, checked, with what is left to do of each."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kdbench.errors import UserError
from kdbench.runs.identity import sweep_id
from kdbench.runs.store import Store
from kdbench.sweep.axes import spell
from kdbench.sweep.config import Config
from kdbench.sweep.grid import Point, expand
from kdbench.sweep.library import Library
from kdbench.sweep.validation import resolve
from kdbench.training.settings import Training

if TYPE_CHECKING:
    from kdbench.sweep.reuse import PlannedRun


@dataclass(frozen=True)
class Plan:
    name: str
    command: str
    store: Store
    dry_run: bool
    axes: dict[str, list[Any]]  # those with several values
    teachers: "list[PlannedRun]"
    students: "list[PlannedRun]"
    skipped: list[str]  # the checks that a dry run could not make; its ids are then placeholders
    notes: list[str]  # how the user's files were read
    warnings: list[str]

    @cached_property
    def id(self) -> str:
        return sweep_id(run.spec.id for run in self.runs)

    @property
    def runs(self) -> "list[PlannedRun]":
        return [*self.teachers, *self.students]

    @property
    def pending(self) -> "list[PlannedRun]":
        return [run for run in self.runs if run.is_pending]


def plan(overrides: Sequence[str], library: Library | None = None) -> Plan:
    library = library or Library.open()
    points = expand(overrides, library)
    resolved = [_resolve(point) for point in points]
    configs = [config for config, _ in resolved]
    store, dry_run = Store(Path(_the_only("output_dir", configs))), _the_only("dry_run", configs)
    _make_writable(store.root)

    # Imported this late so that a slip in the config is refused before torch takes its seconds to load.
    from kdbench.sweep.inputs import Inputs
    from kdbench.sweep.reuse import Roster
    from kdbench.sweep.specs import SpecMaker
    from kdbench.terms.catalog import allow_imports_from

    import_paths = (*library.user_folders, str(Path.cwd()))
    allow_imports_from(import_paths)
    program = _program(library)
    maker, roster = SpecMaker(Inputs(store.cache, dry_run), program, import_paths), Roster(store)
    for point, (config, tree) in zip(points, resolved, strict=True):
        with _naming(point):
            student, teacher = maker.make(point, config, tree)
        roster.add(student, teacher, point.varied, config)
    axes = {
        axis.key: list(axis.values) for point in points for axis, _ in point.choices if len(axis.values) > 1
    }
    remarks, idle = maker.inputs.remarks, _idle_keys(points, roster.students(), bool(roster.teachers()))
    return Plan(
        name=_name(points, configs),
        command=shlex.join([*program, *(["-m"] if len(points) > 1 else []), *overrides]),
        store=store,
        dry_run=dry_run,
        axes=axes,
        teachers=roster.teachers(),
        students=roster.students(),
        skipped=maker.inputs.skipped,
        notes=list(dict.fromkeys(remarks.notes)),
        warnings=[*dict.fromkeys(remarks.warnings), *roster.warnings(), *idle],
    )


def _idle_keys(points: list[Point], students: "list[PlannedRun]", trains_teachers: bool) -> list[str]:
    """Warnings for keys on the command line that change no run."""
    given = {axis.key: axis for point in points for axis, _ in point.choices if axis.file is None}
    effective = {key for run in students for key in run.settings}
    teachers = {f"teacher.{key}" for key in (*Training.model_fields, "force")}
    idle = {
        key: "no teacher is fine-tuned in this plan"
        for key in given
        if not trains_teachers and ".".join(key.split(".")[:2]) in teachers
    }
    if not any(run.spec.augmentation for run in students):
        idle |= {key: "augment is false" for key in given if key.startswith("augmentation.")}
    idle |= {
        key: "all its values give the same runs"
        for key, axis in given.items()
        if len(axis.values) > 1 and key not in (*effective, *idle)
    }
    by_cause = {why: [key for key in idle if idle[key] == why] for why in idle.values()}
    return [f"{', '.join(keys)} will have no effect: {why}." for why, keys in by_cause.items()]


def _resolve(point: Point) -> tuple[Config, dict[str, Any]]:
    with _naming(point):
        return resolve(point)


@contextmanager
def _naming(point: Point) -> Iterator[None]:
    """Adds the point to a refusal that does not already name it."""
    try:
        yield
    except UserError as error:
        settings = [f"{key}={spell(value)}" for key, value in point.varied.items()]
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


def _program(library: Library) -> tuple[str, ...]:
    folders = [word for folder in library.user_folders for word in ("--config-dir", folder)]
    name = [] if library.config_name == "config" else ["--config-name", library.config_name]
    return ("kdbench", "run", *folders, *name)


def _name(points: list[Point], configs: list[Config]) -> str:
    sweeps = {name for point in points for axis, name in point.choices if axis.key == "sweep" and name}
    methods, tasks = {config.method.name for config in configs}, {config.task.name for config in configs}
    parts = [sweeps] if sweeps else [methods, tasks]
    return "-".join("+".join(sorted(part)) if len(part) <= 3 else "many" for part in parts).replace("/", "_")
