"""Lays seed groups out as methods by tasks, and names each row by what sets it apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import TypeVar

from kdbench.report.results.display_names import DisplayNames
from kdbench.report.results.records import StoredRuns
from kdbench.report.results.seed_groups import NO_KNOBS, Column, Scale, SeedGroup, gather
from kdbench.report.results.sweep_index import SweepIndex
from kdbench.runs.completeness import marked

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

_KEY = re.compile(r"(?<= )[^\s=]+(?==)")  # of a setting in a row's name

GLUE = {f"glue/{task}" for task in ("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli")}


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Returns the items by their key, in the order in which they come."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass
class Row:
    """One recipe on every task. A search's picks may differ along it."""

    name: str  # with the settings that tell it from its namesakes
    models: dict[str, str]  # its student and teacher, where the table has several
    groups: dict[Column, SeedGroup] = field(default_factory=dict)
    plain_label: str = ""  # its name, with its models if another row has that name too
    label: str = ""  # the same, as it is shown

    @property
    def first(self) -> SeedGroup:
        """The first group with a finished run, or else the first."""
        return next(
            (group for group in self.groups.values() if group.entries), next(iter(self.groups.values()))
        )

    @property
    def is_undistilled(self) -> bool:
        first = self.first
        return first.is_result and "teacher" not in first.result

    def average(self, tasks: set[str]) -> float | None:
        """Returns the average over `tasks` as GLUE takes it: first over each task's metrics.

        None unless each task is there exactly once.
        """
        groups = [group for group in self.groups.values() if group.column.task in tasks and group.entries]
        if sorted(group.column.task for group in groups) != sorted(tasks):
            return None
        return fmean(
            fmean(
                value
                for record in group.entries
                for split, metrics in record.result["metrics"].items()
                if split.startswith("dev")
                for value in metrics.values()
            )
            for group in groups
        )


@dataclass
class ScoreTable:
    """One table: all results at one `max_train` and `max_eval`."""

    scale: Scale
    columns: dict[Column, str]  # with their titles
    rows: list[Row]

    @property
    def title(self) -> str:
        limits = zip(("training", "dev"), self.scale, strict=True)
        words = " and ".join(f"{limit:,} {split}" for split, limit in limits if limit)
        if words:
            return f"at most {words} rows"
        return "all rows at hand" if any(column.incomplete for column in self.columns) else "all rows"

    @property
    def groups(self) -> list[SeedGroup]:
        return [row.groups[column] for column in self.columns for row in self.rows if column in row.groups]


@dataclass
class Comparison:
    """The runs of a report in seed groups, and the tables that compare them."""

    reading: StoredRuns
    sweep_index: SweepIndex
    cells: list[SeedGroup]
    names: DisplayNames

    @classmethod
    def from_runs(cls, stored: StoredRuns, names: DisplayNames | None = None) -> "Comparison":
        sweep_index, names = SweepIndex(stored.sweeps), names or DisplayNames()
        groups = gather(stored, sweep_index)
        displays = names.distinct(group.name for group in groups)
        for group in groups:
            group.display = displays[group.name]
        return cls(stored, sweep_index, groups, names)

    def score_axis(self, column: Column) -> str:
        return f"dev {self.names(column.metric)} × 100"

    def settings(self, group: SeedGroup, keys: Iterable[str]) -> str:
        """Returns the group's values of `keys` as `name=value` words."""
        return " ".join(f"{self.names(key)}={group.config[key]}" for key in keys if key in group.config)

    @cached_property
    def swept(self) -> list[str]:
        """The knobs that any sweep varies."""
        keys = (key for sweep in self.reading.sweeps for key in sweep.axes)
        return [key for key in dict.fromkeys(keys) if key not in NO_KNOBS]

    @cached_property
    def tables(self) -> list[ScoreTable]:
        """One score table for each scale, the one with the latest result first."""
        results = (group for group in self.cells if group.role != "trial")
        tables = [
            self._score_table(*item) for item in grouped(results, lambda group: group.column.scale).items()
        ]
        return sorted(tables, key=_latest, reverse=True)

    @cached_property
    def titles(self) -> dict[Column, str]:
        """Each column's task, with what tells it from others of that name, and a mark if its data are cut."""
        columns = list(dict.fromkeys(group.column for group in self.cells))
        tasks, sizes = Counter(c.task for c in columns), Counter((c.task, c.scale[0]) for c in columns)

        displays = self.names.distinct(tasks)

        def title(column: Column) -> str:
            task = displays[column.task]
            if tasks[column.task] == 1:
                return task
            if len({replace(other, metric="") for other in columns if other.task == column.task}) == 1:
                return f"{task} ({self.names(column.metric)})"
            if sizes[column.task, column.scale[0]] > 1:
                return f"{task} ({column.digest[:6]}, {self.names(column.metric)})"
            return f"{task} ({f'{column.scale[0]:,}' if column.scale[0] else 'all'} rows)"

        return {column: marked(title(column), column.incomplete) for column in columns}

    @cached_property
    def _fixed_axes(self) -> list[str]:
        picks = (pick for sweep in self.reading.sweeps for stage in sweep.stages for pick in stage.picks)
        picked = {key for pick in picks for key in pick.settings or ()}
        return [key for key in self.swept if key not in picked]

    def _score_table(self, scale: Scale, groups: list[SeedGroup]) -> ScoreTable:
        teachers = self._rows([group for group in groups if group.role == "teacher"], [])
        students = [group for group in groups if group.role == "student"]
        for group in students:
            if group.teacher and "teacher" in group.result:
                group.config["teacher"] = group.teacher.label
        roles = [
            key for key in ("student", "teacher") if len({c.config.get(key) for c in students} - {None}) > 1
        ]
        rows = sorted(self._rows(students, roles), key=lambda row: not row.is_undistilled)
        return ScoreTable(
            scale, {group.column: self.titles[group.column] for group in groups}, [*teachers, *rows]
        )

    def _rows(self, groups: list[SeedGroup], roles: list[str]) -> list[Row]:
        rows: dict[tuple[str, ...], Row] = {}
        untuned = {group.name for group in groups if not group.is_tuned}

        def family_of(group: SeedGroup) -> tuple[str, ...]:
            name = f"{group.name}, tuned" if group.is_tuned and group.name in untuned else group.name
            return name, *(group.config.get(role, "") for role in roles)

        for (name, *models), family in grouped(groups, family_of).items():
            keys = _telling_keys(list(grouped(family, lambda group: group.column).values()), self._fixed_axes)
            for group in sorted(family, key=lambda group: not group.entries):
                row_name = " ".join(
                    [name, *(f"{key}={group.config[key]}" for key in keys if key in group.config)]
                )
                # Too little may be known of an empty group to tell it from another.
                if (row_name, *models) in rows and group.column in rows[row_name, *models].groups:
                    row_name += f" (run {min([*group.absent, *(record.id for record in group.entries)])[:8]})"
                row = rows.setdefault(
                    (row_name, *models), Row(row_name, dict(zip(roles, models, strict=True)))
                )
                row.groups[group.column] = group
        for namesakes in grouped(rows.values(), lambda row: row.name).values():
            for row in namesakes:
                models = [f"{role} {model}" for role, model in row.models.items() if model and namesakes[1:]]
                row.plain_label = f"{row.name} ({', '.join(models)})" if models else row.name
        self._label(list(rows.values()))
        return list(rows.values())

    def _label(self, rows: list[Row]) -> None:
        """Sets the label of each row and its groups.

        A display name for a whole row wins over those for its parts.
        """
        whole = self.names.distinct(row.plain_label for row in rows)
        for row in rows:
            first, row.label = row.first, whole[row.plain_label]
            if row.plain_label in (row.label, first.name):
                rest = row.plain_label.removeprefix(first.name)
                row.label = first.display + _KEY.sub(lambda key: self.names(key[0]), rest)
            for group in row.groups.values():
                group.label = row.label


def _latest(table: ScoreTable) -> str:
    return max((record.result["finished"] for group in table.groups for record in group.entries), default="")


def _telling_keys(columns: list[list[SeedGroup]], swept: Sequence[str]) -> list[str]:
    """Returns the swept keys that vary in a column, and as few more as tell its groups apart."""
    columns = [column for column in columns if len(column) > 1]
    finished = [[group for group in column if group.entries] for column in columns]

    def kinds(keys: list[str], among: list[list[SeedGroup]]) -> int:
        return sum(len({tuple(map(group.config.get, keys)) for group in column}) for column in among)

    keys = [
        key
        for key in swept
        if any(len({c.config.get(key) for c in column} - {None}) > 1 for column in columns)
    ]
    others = dict.fromkeys(key for column in finished for group in column for key in group.config)
    told = kinds(keys, finished)
    # A knob comes before the terms that it sets, and a digest is the last resort.
    last = {"teacher weights": 2, "code": 2, "weights": 2, "inputs": 3}
    for key in sorted(others, key=lambda key: last.get(key, key.startswith("terms."))):
        if told == sum(map(len, finished)):
            break
        if (more := kinds([*keys, key], finished)) > told:
            keys, told = [*keys, key], more
    return keys
