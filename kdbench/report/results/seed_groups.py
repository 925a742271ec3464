"""Gathers runs into seed groups. A group's runs differ in nothing but their seed."""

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
from kdbench.runs.selection import selected_by

Scale = tuple[int | None, int | None]  # max_train, max_eval
Role = Literal["teacher", "student", "trial"]  # a trial is a point of a search, and no result

NO_KNOBS = ("seed", "task", "method", "case", "student", "teacher")  # axes that a table shows otherwise


@dataclass(frozen=True)
class Column:
    """A task with its data. The groups in one column were trained and scored on the same rows."""

    task: str
    metric: str = ""
    digest: str = ""
    scale: Scale = (None, None)
    incomplete: tuple[str, ...] = ()  # of the official splits

    @classmethod
    def from_record(cls, record: RunRecord) -> "Column":
        result, data = record.result, record.result["data"]
        scale = (data.get("max_train"), data.get("max_eval"))
        return cls(
            result["task"], result["primary_metric"], result["data_digest"], scale, incomplete_splits(result)
        )


@dataclass(eq=False)
class SeedGroup:
    """The runs of one config, which differ only in their seed. It fills one cell of a table."""

    role: Role
    name: str  # its case, or else its method
    column: Column
    config: FlatConfig
    entries: list[RunRecord] = field(default_factory=list)
    is_tuned: bool = False  # a search picked its settings
    absent: dict[str, str] = field(default_factory=dict)  # the states of its runs without a result
    teacher: "SeedGroup | None" = None
    label: str = ""  # tells it from the others in its column
    display: str = ""  # its name, as the user wants it shown

    @property
    def result(self) -> dict[str, Any]:
        """The first run's result, for what all of the runs share."""
        return self.entries[0].result

    @property
    def is_result(self) -> bool:
        """Whether it is a student's, and has a finished run."""
        return self.role == "student" and bool(self.entries)

    @property
    def title(self) -> str:
        return f"{'teacher: ' * (self.role == 'teacher')}{self.label}"

    @property
    def scores(self) -> list[float]:
        return [record.score for record in self.entries]

    @cached_property
    def mean(self) -> float:
        return fmean(self.scores)

    @property
    def selection_mean(self) -> float:
        """Its mean score on the split that chooses."""
        return fmean(selected_by(record.result) for record in self.entries)

    @property
    def choices(self) -> dict[str, str]:
        """The split that chose each thing that a score chose."""
        return self.entries[0].choices(self.is_tuned) if self.entries else {}

    @property
    def share_kept(self) -> float | None:
        """Its mean score as a share of its teacher's."""
        has_both = self.entries and self.teacher and self.teacher.mean > 0
        return self.mean / self.teacher.mean if has_both and self.teacher else None

    @property
    def flaws(self) -> str:
        """A count of its runs that went wrong, such as `1 collapsed, 2 failed`."""
        collapsed = ["collapsed" for record in self.entries if record.is_collapsed]
        states = (
            state if state in ("failed", "blocked", "damaged") else "missing"
            for state in self.absent.values()
        )
        return ", ".join(f"{count} {state}" for state, count in Counter([*collapsed, *states]).items())

    @property
    def command(self) -> str:
        """The command that trains all of its seeds. A teacher has that of one of its students."""
        if len(self.entries) < 2:
            return self.result["command"] if self.entries else ""
        words = [word for word in shlex.split(self.result["command"]) if not word.startswith("seed=")]
        seeds = ",".join(str(record.seed) for record in self.entries)
        return shlex.join([*words[:2], "-m", *words[2:], f"seed={seeds}"])


def gather(stored: StoredRuns, sweep_index: SweepIndex) -> list[SeedGroup]:
    """Returns the groups of teachers, of students, and of planned students without a result."""
    students = list(_student_groups(stored, sweep_index))
    teachers = _teacher_groups(stored, sweep_index, students)
    return [*teachers, *students, *_with_absent(stored, sweep_index, students)]


def _student_groups(stored: StoredRuns, sweep_index: SweepIndex) -> Iterator[SeedGroup]:
    students = [record for record in stored.entries.values() if record.result["role"] == "student"]
    configs = {record.id: digest_values(record.config, record.result["data_digest"]) for record in students}
    # A run without a `seedless_id` joins those with its config, unless they disagree among themselves.
    known: dict[str, set[str]] = defaultdict(set)
    for record in students:
        known[configs[record.id]] |= (
            {record.result["seedless_id"]} if "seedless_id" in record.result else set()
        )
    by_identity: dict[tuple[Any, ...], list[RunRecord]] = defaultdict(list)
    codes = _codes(students)
    for record in students:
        alike = known[configs[record.id]]
        identity = record.result.get("seedless_id") or (min(alike) if len(alike) == 1 else configs[record.id])
        origin = (record.config["teacher weights"], codes[record.id])
        by_identity[sweep_index.is_trial(record.id), identity, Column.from_record(record), origin].append(
            record
        )
    for (is_trial, identity, column, _), records in by_identity.items():
        records.sort(key=lambda record: record.seed)
        # A seed that occurs twice shows that an input has changed under the same name.
        is_mixed = len({record.seed for record in records}) < len(records)
        for members in [[record] for record in records] if is_mixed else [records]:
            memberships = sweep_index.memberships(*(record.id for record in members))
            cases = (membership.settings.get("case") for membership in memberships)
            name = str(next(filter(None, cases), members[0].result["method"]))
            inputs = {
                "inputs": (members[0].id if is_mixed else identity)[:8],
                "student": _model_name(members[0]),
            }
            role: Role = "trial" if is_trial else "student"
            yield SeedGroup(
                role,
                name,
                column,
                members[0].config | inputs,
                members,
                any(membership.is_tuned for membership in memberships),
            )


def _codes(students: list[RunRecord]) -> dict[str, str]:
    """Returns each run's `code` digest.

    A run of the first release takes that of the later ones that fit it, if they agree.
    """
    later: dict[str, set[str]] = defaultdict(set)
    for record in students:
        if (earlier := first_parts(record.result["term_sources"])) != record.result["term_sources"]:
            later[digest_values(earlier)].add(record.config["code"])
    fitting = {record.id: later.get(digest_values(record.result["term_sources"]), ()) for record in students}
    return {
        record.id: min(fitting[record.id]) if len(fitting[record.id]) == 1 else record.config["code"]
        for record in students
    }


def _model_name(record: RunRecord) -> str:
    model = record.result["model"]
    config = record.config
    student, teacher = (
        [config.get(f"{role}.{key}") for key in ("checkpoint", "revision")] for role in ("student", "teacher")
    )
    is_cut_from_teacher = config.get("student.from_teacher") != "false" and (
        student == teacher or student[0] == "null"
    )
    return f"{'teacher' if is_cut_from_teacher else PurePath(model['checkpoint']).name}/{model['layers']}"


def _teacher_groups(
    stored: StoredRuns, sweep_index: SweepIndex, students: list[SeedGroup]
) -> list[SeedGroup]:
    """Returns the teachers' groups, and links each student to its teacher.

    They are as the students scored them, with those that have no finished student yet.
    """
    groups: dict[tuple[Any, ...], SeedGroup] = {}

    def add(record: RunRecord, column: Column) -> SeedGroup:
        result = record.result
        config = {key: value for key, value in record.config.items() if key.startswith("teacher.")}
        config |= {"max_length": str(result.get("max_length")), "weights": result["weights_digest"][:8]}
        is_student = result["role"] == "student"  # of an earlier stage, or named by teacher.run
        name = _model_name(record) if is_student else PurePath(result["model"]["checkpoint"]).name
        group = SeedGroup("teacher", name, column, config, [record])
        return groups.setdefault((column, result["weights_digest"], record.score), group)

    for student in students:
        if "teacher" in student.result and student.role == "student":
            student.teacher = add(_teacher_record(student.entries[0], stored), student.column)
    # Its students may go by a primary metric of their own.
    listed = {(replace(column, metric=""), weights) for column, weights, _ in groups}
    for run, record in stored.entries.items():
        is_wanted = record.result["role"] == "teacher" and not sweep_index.is_trial(run)
        if (
            is_wanted
            and (replace(Column.from_record(record), metric=""), record.result["weights_digest"])
            not in listed
        ):
            add(record, Column.from_record(record))
    by_column = defaultdict(list)
    for group in groups.values():
        by_column[group.column].append(group)
    for student in students:  # an undistilled one is held against the only teacher there is
        if student.teacher is None and len(by_column[student.column]) == 1:
            student.teacher = by_column[student.column][0]
    return list(groups.values())


def _teacher_record(student: RunRecord, stored: StoredRuns) -> RunRecord:
    teacher = student.result["teacher"]
    record = stored.entries.get(teacher["run"])
    if record and record.result["weights_digest"] == teacher["weights_digest"]:
        own, metrics = record.result["metrics"], student.result["teacher_metrics"]
        scored = {"metrics": metrics, "primary_metric": student.result["primary_metric"]}
        if all(record.result[key] == value for key, value in scored.items()):
            return record
        # The same predictions, which the two runs have scored by other metrics too.
        if own.keys() == metrics.keys() and all(
            own[split] | metrics[split] == metrics[split] | own[split] for split in own
        ):
            return replace(record, result=record.result | scored)
    result = {key: value for key, value in student.result.items() if not key.startswith("teacher")}
    result |= {key: teacher[key] for key in ("parameters", "weights_digest")}
    result |= {"role": "teacher", "model": teacher, "metrics": student.result["teacher_metrics"]}
    # It has no run of its own here, so it stands in its student's folder.
    return replace(student, result=result | {"train_seconds": 0}, is_collapsed=False)


def _with_absent(stored: StoredRuns, sweep_index: SweepIndex, students: list[SeedGroup]) -> list[SeedGroup]:
    """Notes each absent run in the group of its other seeds. Returns new groups for those that have none."""
    siblings: dict[Any, SeedGroup] = {}  # by seedless id, and for runs without one by a sweep's point
    neighbours: dict[tuple[str, str | None], SeedGroup] = {}  # a finished one, by sweep and task
    for group in students:
        memberships = sweep_index.memberships(*(record.id for record in group.entries))
        for membership in memberships:
            neighbours[membership.sweep.id, group.column.task] = neighbours[membership.sweep.id, None] = group
        if group.role == "student":
            keys = [
                *(membership.point for membership in memberships),
                *(record.result.get("seedless_id") for record in group.entries),
            ]
            siblings |= dict.fromkeys(filter(None, keys), group)
    columns = {
        (column.task, column.scale): column for column in map(Column.from_record, stored.entries.values())
    }
    added = []
    for run, state in stored.missing.items():
        if not (
            as_result := [membership for membership in sweep_index.memberships(run) if membership.is_result]
        ):
            continue
        keys = [
            *(membership.sweep.seedless_ids.get(run) for membership in as_result),
            *(membership.point for membership in as_result),
        ]
        if (home := next(filter(None, map(siblings.get, keys)), None)) is None:
            home = _empty_group(as_result[0], stored.failure(run), neighbours, columns)
            siblings |= dict.fromkeys(filter(None, keys), home)
            added.append(home)
        home.absent[run] = state.state
    return added


def _empty_group(
    membership: SweepMembership,
    failure: dict[str, Any],
    neighbours: dict[tuple[str, str | None], SeedGroup],
    columns: dict[tuple[str, Scale], Column],
) -> SeedGroup:
    """Returns the group for a planned student without a finished seed.

    What a sweep does not vary is in its manifest. An older one lacks that, so its other runs tell.
    """
    sweep, settings = membership.sweep, membership.settings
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
    config = {key: shown(value) for key, value in settings.items() if key not in NO_KNOBS}
    return SeedGroup("student", name, column, config, is_tuned=membership.is_tuned)
