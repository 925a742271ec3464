"""Lays cells out as methods by tasks, and names each row by what sets it apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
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
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass
class Row:
    """One recipe on every task. A search's picks may differ along it."""

    name: str  # with the settings that tell it from its namesakes
    models: dict[str, str]  # its student and teacher, where the board has several
    cells: dict[Column, SeedGroup] = field(default_factory=dict)
    plain_label: str = ""  # its name, with its models if another row has that name too
    label: str = ""  # the same, as it is shown

    @property
    def first(self) -> SeedGroup:
        return next((cell for cell in self.cells.values() if cell.entries), next(iter(self.cells.values())))

    @property
    def is_undistilled(self) -> bool:
        first = self.first
        return first.is_result and "teacher" not in first.result

    def average(self, tasks: set[str]) -> float | None:
        """As GLUE takes it: first over each task's metrics. None unless each task is there exactly once."""
        cells = [cell for cell in self.cells.values() if cell.column.task in tasks and cell.entries]
        if sorted(cell.column.task for cell in cells) != sorted(tasks):
            return None
        return fmean(
            fmean(
                value
                for entry in cell.entries
                for split, metrics in entry.result["metrics"].items()
                if split.startswith("dev")
                for value in metrics.values()
            )
            for cell in cells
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
    def cells(self) -> list[SeedGroup]:
        return [row.cells[column] for column in self.columns for row in self.rows if column in row.cells]


@dataclass
class Comparison:
    reading: StoredRuns
    places: SweepIndex
    cells: list[SeedGroup]
    names: DisplayNames

    @classmethod
    def from_runs(cls, reading: StoredRuns, names: DisplayNames | None = None) -> "Comparison":
        places, names = SweepIndex(reading.sweeps), names or DisplayNames()
        cells = gather(reading, places)
        displays = names.distinct(cell.name for cell in cells)
        for cell in cells:
            cell.display = displays[cell.name]
        return cls(reading, places, cells, names)

    def score_axis(self, column: Column) -> str:
        return f"dev {self.names(column.metric)} × 100"

    def settings(self, cell: SeedGroup, keys: Iterable[str]) -> str:
        return " ".join(f"{self.names(key)}={cell.facts[key]}" for key in keys if key in cell.facts)

    @cached_property
    def swept(self) -> list[str]:
        keys = (key for sweep in self.reading.sweeps for key in sweep.axes)
        return [key for key in dict.fromkeys(keys) if key not in NO_KNOBS]

    @cached_property
    def boards(self) -> list[ScoreTable]:
        """The one with the latest result first."""
        results = (cell for cell in self.cells if cell.role != "trial")
        boards = [self._board(*item) for item in grouped(results, lambda cell: cell.column.scale).items()]
        return sorted(boards, key=_latest, reverse=True)

    @cached_property
    def titles(self) -> dict[Column, str]:
        """Each column's task, with what tells it from others of that name, and a mark if its data are cut."""
        columns = list(dict.fromkeys(cell.column for cell in self.cells))
        tasks, sizes = Counter(c.task for c in columns), Counter((c.task, c.scale[0]) for c in columns)

        displays = self.names.distinct(tasks)

        def title(column: Column) -> str:
            task = displays[column.task]
            if tasks[column.task] == 1:
                return task
            if sizes[column.task, column.scale[0]] > 1:
                return f"{task} ({column.digest[:6]}, {self.names(column.metric)})"
            return f"{task} ({f'{column.scale[0]:,}' if column.scale[0] else 'all'} rows)"

        return {column: marked(title(column), column.incomplete) for column in columns}

    @cached_property
    def _fixed_axes(self) -> list[str]:
        picks = (pick for sweep in self.reading.sweeps for stage in sweep.stages for pick in stage.picks)
        picked = {key for pick in picks for key in pick.settings or ()}
        return [key for key in self.swept if key not in picked]

    def _board(self, scale: Scale, cells: list[SeedGroup]) -> ScoreTable:
        teachers = self._rows([cell for cell in cells if cell.role == "teacher"], [])
        students = [cell for cell in cells if cell.role == "student"]
        for cell in students:
            if cell.teacher and "teacher" in cell.result:
                cell.facts["teacher"] = cell.teacher.label
        roles = [
            key for key in ("student", "teacher") if len({c.facts.get(key) for c in students} - {None}) > 1
        ]
        rows = sorted(self._rows(students, roles), key=lambda row: not row.is_undistilled)
        return ScoreTable(
            scale, {cell.column: self.titles[cell.column] for cell in cells}, [*teachers, *rows]
        )

    def _rows(self, cells: list[SeedGroup], roles: list[str]) -> list[Row]:
        rows: dict[tuple[str, ...], Row] = {}
        untuned = {cell.name for cell in cells if not cell.is_tuned}

        def family_of(cell: SeedGroup) -> tuple[str, ...]:
            name = f"{cell.name}, tuned" if cell.is_tuned and cell.name in untuned else cell.name
            return name, *(cell.facts.get(role, "") for role in roles)

        for (name, *models), family in grouped(cells, family_of).items():
            keys = _telling_keys(list(grouped(family, lambda cell: cell.column).values()), self._fixed_axes)
            for cell in sorted(family, key=lambda cell: not cell.entries):
                own = " ".join([name, *(f"{key}={cell.facts[key]}" for key in keys if key in cell.facts)])
                # Too little may be known of an empty cell to tell it from another.
                if (own, *models) in rows and cell.column in rows[own, *models].cells:
                    own += f" (run {min([*cell.absent, *(entry.id for entry in cell.entries)])[:8]})"
                row = rows.setdefault((own, *models), Row(own, dict(zip(roles, models, strict=True))))
                row.cells[cell.column] = cell
        for namesakes in grouped(rows.values(), lambda row: row.name).values():
            for row in namesakes:
                models = [f"{role} {model}" for role, model in row.models.items() if model and namesakes[1:]]
                row.plain_label = f"{row.name} ({', '.join(models)})" if models else row.name
        self._label(list(rows.values()))
        return list(rows.values())

    def _label(self, rows: list[Row]) -> None:
        """A display name for a whole row wins over those for its parts."""
        whole = self.names.distinct(row.plain_label for row in rows)
        for row in rows:
            first, row.label = row.first, whole[row.plain_label]
            if row.plain_label in (row.label, first.name):
                rest = row.plain_label.removeprefix(first.name)
                row.label = first.display + _KEY.sub(lambda key: self.names(key[0]), rest)
            for cell in row.cells.values():
                cell.label = row.label


def _latest(board: ScoreTable) -> str:
    return max((entry.result["finished"] for cell in board.cells for entry in cell.entries), default="")


def _telling_keys(groups: list[list[SeedGroup]], swept: Sequence[str]) -> list[str]:
    """The swept keys that vary within a group, and as few more as tell each group's cells apart."""
    groups = [group for group in groups if len(group) > 1]
    finished = [[cell for cell in group if cell.entries] for group in groups]

    def kinds(keys: list[str], among: list[list[SeedGroup]]) -> int:
        return sum(len({tuple(map(cell.facts.get, keys)) for cell in group}) for group in among)

    keys = [key for key in swept if any(len({c.facts.get(key) for c in own} - {None}) > 1 for own in groups)]
    others = dict.fromkeys(key for group in finished for cell in group for key in cell.facts)
    told = kinds(keys, finished)
    # A knob comes before the terms that it sets, and a digest is the last resort.
    last = {"teacher weights": 2, "code": 2, "weights": 2, "inputs": 3}
    for key in sorted(others, key=lambda key: last.get(key, key.startswith("terms."))):
        if told == sum(map(len, finished)):
            break
        if (more := kinds([*keys, key], finished)) > told:
            keys, told = [*keys, key], more
    return keys
