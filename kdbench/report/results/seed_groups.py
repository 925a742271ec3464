"""Gathers runs into cells. A cell's runs differ in nothing but their seed."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from statistics import fmean
from typing import Any, Literal

from kdbench.digests import digest_values
from kdbench.report.results.records import FlatConfig, RunRecord, StoredRuns, shown
from kdbench.report.results.sweep_index import SweepIndex, SweepMembership
from kdbench.runs.completeness import incomplete_splits
from kdbench.runs.identity import first_parts

Scale = tuple[int | None, int | None]  # max_train, max_eval
Role = Literal["teacher", "student", "trial"]  # a trial is a point of a search, and no result

NO_KNOBS = ("seed", "task", "method", "case", "student", "teacher")  # axes that a table shows otherwise


@dataclass(frozen=True)
class Column:
    """Cells in one column were trained and scored on the same rows."""

    task: str
    metric: str = ""
    digest: str = ""
    scale: Scale = (None, None)
    incomplete: tuple[str, ...] = ()  # of the official splits

    @classmethod
    def from_record(cls, entry: RunRecord) -> "Column":
        result, data = entry.result, entry.result["data"]
        scale = (data.get("max_train"), data.get("max_eval"))
        return cls(
            result["task"], result["primary_metric"], result["data_digest"], scale, incomplete_splits(result)
        )


@dataclass(eq=False)
class SeedGroup:
    role: Role
    name: str  # its case, or else its method
    column: Column
    facts: FlatConfig
    entries: list[RunRecord] = field(default_factory=list)
    is_tuned: bool = False  # a search picked its settings
    absent: dict[str, str] = field(default_factory=dict)  # the states of its runs without a result
    teacher: "SeedGroup | None" = None
    label: str = ""  # tells it from the others in its column
    display: str = ""  # its name, as the user wants it shown

    @property
    def result(self) -> dict[str, Any]:
        """For what all of its runs share."""
        return self.entries[0].result

    @property
    def is_result(self) -> bool:
        """A student's, with a finished run."""
        return self.role == "student" and bool(self.entries)

    @property
    def title(self) -> str:
        return f"{'teacher: ' * (self.role == 'teacher')}{self.label}"

    @property
    def scores(self) -> list[float]:
        return [entry.score for entry in self.entries]

    @cached_property
    def mean(self) -> float:
        return fmean(self.scores)

    @property
    def share_kept(self) -> float | None:
        has_both = self.entries and self.teacher and self.teacher.mean > 0
        return self.mean / self.teacher.mean if has_both and self.teacher else None

    @property
    def flaws(self) -> str:
        """Such as `1 collapsed, 2 failed`."""
        collapsed = ["collapsed" for entry in self.entries if entry.is_collapsed]
        states = (
            state if state in ("failed", "blocked", "damaged") else "missing"
            for state in self.absent.values()
        )
        return ", ".join(f"{count} {state}" for state, count in Counter([*collapsed, *states]).items())

    @property
    def command(self) -> str:
        """Gives all of its seeds. A teacher has that of one of its students."""
        if len(self.entries) < 2:
            return self.result["command"] if self.entries else ""
        words = [word for word in shlex.split(self.result["command"]) if not word.startswith("seed=")]
        seeds = ",".join(str(entry.seed) for entry in self.entries)
        return shlex.join([*words[:2], "-m", *words[2:], f"seed={seeds}"])


def gather(reading: StoredRuns, places: SweepIndex) -> list[SeedGroup]:
    students = list(_student_cells(reading, places))
    teachers = _teacher_cells(reading, places, students)
    return [*teachers, *students, *_with_absent(reading, places, students)]


def _student_cells(reading: StoredRuns, places: SweepIndex) -> Iterator[SeedGroup]:
    students = [entry for entry in reading.entries.values() if entry.result["role"] == "student"]
    configs = {entry.id: digest_values(entry.facts, entry.result["data_digest"]) for entry in students}
    # A run without a `seedless_id` joins those with its config, unless they disagree among themselves.
    known: dict[str, set[str]] = defaultdict(set)
    for entry in students:
        known[configs[entry.id]] |= {entry.result["seedless_id"]} if "seedless_id" in entry.result else set()
    groups: dict[tuple[Any, ...], list[RunRecord]] = defaultdict(list)
    codes = _codes(students)
    for entry in students:
        alike = known[configs[entry.id]]
        identity = entry.result.get("seedless_id") or (min(alike) if len(alike) == 1 else configs[entry.id])
        origin = (entry.facts["teacher weights"], codes[entry.id])
        groups[places.is_trial(entry.id), identity, Column.from_record(entry), origin].append(entry)
    for (is_trial, identity, column, _), entries in groups.items():
        entries.sort(key=lambda entry: entry.seed)
        # A seed that occurs twice shows that an input has changed under the same name.
        is_mixed = len({entry.seed for entry in entries}) < len(entries)
        for own in [[entry] for entry in entries] if is_mixed else [entries]:
            held = places.memberships(*(entry.id for entry in own))
            cases = (place.settings.get("case") for place in held)
            name = str(next(filter(None, cases), own[0].result["method"]))
            inputs = {"inputs": (own[0].id if is_mixed else identity)[:8], "student": _model_name(own[0])}
            role: Role = "trial" if is_trial else "student"
            yield SeedGroup(
                role, name, column, own[0].facts | inputs, own, any(place.is_tuned for place in held)
            )


def _codes(students: list[RunRecord]) -> dict[str, str]:
    """Each run's `code`. One of the first release takes that of the later ones that fit it, if they agree."""
    later: dict[str, set[str]] = defaultdict(set)
    for entry in students:
        if (earlier := first_parts(entry.result["term_sources"])) != entry.result["term_sources"]:
            later[digest_values(earlier)].add(entry.facts["code"])
    fitting = {entry.id: later.get(digest_values(entry.result["term_sources"]), ()) for entry in students}
    return {
        entry.id: min(fitting[entry.id]) if len(fitting[entry.id]) == 1 else entry.facts["code"]
        for entry in students
    }


def _model_name(entry: RunRecord) -> str:
    model = entry.result["model"]
    facts = entry.facts
    ours, theirs = (
        [facts.get(f"{role}.{key}") for key in ("checkpoint", "revision")] for role in ("student", "teacher")
    )
    is_cut_from_teacher = facts.get("student.from_teacher") != "false" and (
        ours == theirs or ours[0] == "null"
    )
    return f"{'teacher' if is_cut_from_teacher else PurePath(model['checkpoint']).name}/{model['layers']}"


def _teacher_cells(reading: StoredRuns, places: SweepIndex, students: list[SeedGroup]) -> list[SeedGroup]:
    """As the students scored them, and those that have no finished student yet. Also links the students."""
    cells: dict[tuple[Any, ...], SeedGroup] = {}

    def add(entry: RunRecord, column: Column) -> SeedGroup:
        result = entry.result
        facts = {key: value for key, value in entry.facts.items() if key.startswith("teacher.")}
        facts |= {"max_length": str(result.get("max_length")), "weights": result["weights_digest"][:8]}
        cell = SeedGroup("teacher", PurePath(result["model"]["checkpoint"]).name, column, facts, [entry])
        return cells.setdefault((column, result["weights_digest"], entry.score), cell)

    for student in students:
        if "teacher" in student.result and student.role == "student":
            student.teacher = add(_teacher_entry(student.entries[0], reading), student.column)
    teacher_terms = {(column, weights) for column, weights, _ in cells}
    for run, entry in reading.entries.items():
        is_wanted = entry.result["role"] == "teacher" and not places.is_trial(run)
        if is_wanted and (Column.from_record(entry), entry.result["weights_digest"]) not in teacher_terms:
            add(entry, Column.from_record(entry))
    by_column = defaultdict(list)
    for cell in cells.values():
        by_column[cell.column].append(cell)
    for student in students:  # an undistilled one is held against the only teacher there is
        if student.teacher is None and len(by_column[student.column]) == 1:
            student.teacher = by_column[student.column][0]
    return list(cells.values())


def _teacher_entry(student: RunRecord, reading: StoredRuns) -> RunRecord:
    teacher = student.result["teacher"]
    own = reading.entries.get(teacher["run"])
    if own and (own.result["weights_digest"], own.result["metrics"]) == (
        teacher["weights_digest"],
        student.result["teacher_metrics"],
    ):
        return own
    result = {key: value for key, value in student.result.items() if not key.startswith("teacher")}
    result |= {key: teacher[key] for key in ("parameters", "weights_digest")}
    result |= {"role": "teacher", "model": teacher, "metrics": student.result["teacher_metrics"]}
    # It has no run of its own here, so it stands in its student's folder.
    return replace(student, result=result | {"train_seconds": 0}, is_collapsed=False)


def _with_absent(reading: StoredRuns, places: SweepIndex, students: list[SeedGroup]) -> list[SeedGroup]:
    """Notes each absent result in the cell of its other seeds. Gives new cells for those that have none."""
    siblings: dict[Any, SeedGroup] = {}  # by seedless id, and for runs without one by a sweep's point
    neighbours: dict[tuple[str, str | None], SeedGroup] = {}  # a finished one, by sweep and task
    for cell in students:
        own = places.memberships(*(entry.id for entry in cell.entries))
        for place in own:
            neighbours[place.sweep.id, cell.column.task] = neighbours[place.sweep.id, None] = cell
        if cell.role == "student":
            keys = [
                *(place.point for place in own),
                *(entry.result.get("seedless_id") for entry in cell.entries),
            ]
            siblings |= dict.fromkeys(filter(None, keys), cell)
    columns = {(own.task, own.scale): own for own in map(Column.from_record, reading.entries.values())}
    added = []
    for run, state in reading.absent.items():
        if not (held := [place for place in places.memberships(run) if place.is_result]):
            continue
        keys = [*(place.sweep.seedless_ids.get(run) for place in held), *(place.point for place in held)]
        if (home := next(filter(None, map(siblings.get, keys)), None)) is None:
            home = _empty_cell(held[0], reading.failure(run), neighbours, columns)
            siblings |= dict.fromkeys(filter(None, keys), home)
            added.append(home)
        home.absent[run] = state.state
    return added


def _empty_cell(
    place: SweepMembership,
    failure: dict[str, Any],
    neighbours: dict[tuple[str, str | None], SeedGroup],
    columns: dict[tuple[str, Scale], Column],
) -> SeedGroup:
    """What a sweep does not vary is in its manifest. An older one lacks that, so its other runs tell."""
    sweep, settings = place.sweep, place.settings
    other = neighbours.get((sweep.id, None))
    known: dict[str, Any] = {}
    if other:
        known = {"task": other.column.task, "method": other.result["method"]}
        known |= zip(("max_train", "max_eval"), other.column.scale, strict=True)
    known |= sweep.fixed | settings | {key: failure[key] for key in ("task", "method") if key in failure}
    task, name = str(known.get("task", "task")), str(known.get("case") or known.get("method", sweep.name))
    scale = (known.get("max_train"), known.get("max_eval"))
    same_task = neighbours.get((sweep.id, task))
    column = same_task.column if same_task and same_task.column.scale == scale else columns.get((task, scale))
    column = column or Column(task, scale=scale)
    facts = {key: shown(value) for key, value in settings.items() if key not in NO_KNOBS}
    return SeedGroup("student", name, column, facts, is_tuned=place.is_tuned)
