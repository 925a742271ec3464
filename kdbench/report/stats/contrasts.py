"""Holds each result against a baseline, and says which differences are supported."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa

from kdbench.errors import UserError, did_you_mean
from kdbench.report.results.comparison import Comparison, Row, ScoreTable, grouped
from kdbench.report.results.seed_groups import Column, SeedGroup
from kdbench.report.stats.bootstrap import Array, Resamples, difference_interval
from kdbench.report.stats.intervals import LEVEL, Spread, holm, t_test
from kdbench.tasks.kinds.resampling import bootstrap_inputs

DEFAULT_BASELINES = ("kd", "finetune")  # the first that a table has
MOST_RESAMPLED = 200  # of more comparisons, only those that pass the t-test are bootstrapped


@dataclass(frozen=True)
class Contrast:
    cell: SeedGroup
    baseline: SeedGroup
    p_better: float | None = None  # None with one seed
    p_value: float | None = None
    p_holm: float | None = None
    interval: tuple[float, float] | None = None  # the bootstrap's

    @property
    def difference(self) -> float:
        return self.cell.mean - self.baseline.mean

    @property
    def verdict(self) -> str:
        if self.p_holm is None:
            return "one seed: no claim"
        if self.p_holm < LEVEL:
            if self.interval is None:
                return "no predictions: no claim"
            if self.interval[0] > 0 < self.difference:
                return "better"
            if self.interval[1] < 0 > self.difference:
                return "worse"
        return "not supported"


Contrasts = dict[SeedGroup, Contrast]


def contrasts_of(study: Comparison, wish: str | None) -> Contrasts:
    """`wish` is a method, a case, a row's label or the start of a run's id."""
    found: Contrasts = {}
    is_known = wish is None
    for board in study.boards:
        names = DEFAULT_BASELINES if wish is None else (wish,)
        if rows := next(filter(None, (_rows_named(board, own) for own in names)), None):
            found |= _tested(_paired(board, rows, ["student", *study.swept], bool(wish) and len(rows) == 1))
            is_known = True
    if wish is not None and not is_known:
        labels = list(dict.fromkeys(cell.label for cell in study.cells if cell.role == "student"))
        hint = did_you_mean(wish, labels) or f" There are: {', '.join(labels[:10]) or 'none'}."
        raise UserError(f"--baseline {wish} is no method, case, row or run among the results.{hint}")
    return found


def baseline_beside(study: Comparison, contrasts: Contrasts, cells: list[SeedGroup]) -> SeedGroup | None:
    """The result to draw as a line across a figure of `cells`, which is not one of them.

    It is the best of the baselines that fit their models: those of the tests, or else the default ones.
    """
    shared = {(cell.column, cell.result["parameters"]) for cell in cells}
    teachers = {cell.facts["teacher weights"] for cell in cells} | {""}
    alike = [
        cell
        for cell in study.cells
        if cell.is_result
        and shared == {(cell.column, cell.result["parameters"])}
        and cell.facts["teacher weights"] in teachers
    ]
    tested = {contrast.baseline for contrast in contrasts.values()}
    for candidates in (
        [contrasts[cell].baseline for cell in cells if cell in contrasts and len(shared) == 1],
        [cell for cell in alike if cell in tested],
        *([cell for cell in alike if cell.result["method"] == method] for method in DEFAULT_BASELINES),
    ):
        if others := set(candidates).difference(cells):
            return max(others, key=lambda cell: (cell.mean, cell.label))
    return None


def _rows_named(board: ScoreTable, wish: str) -> list[Row]:
    rows = [row for row in board.rows if row.first.is_result]

    def ids(row: Row) -> Iterable[str]:
        return (entry.id for cell in row.cells.values() for entry in cell.entries)

    return (
        [row for row in rows if wish in (row.label, row.plain_label, row.name, row.first.name)]
        or [row for row in rows if wish == row.first.result["method"]]
        or [row for row in rows if len(wish) >= 4 and any(run.startswith(wish) for run in ids(row))]
    )


def _paired(board: ScoreTable, baselines: list[Row], keys: list[str], is_chosen: bool) -> list[Contrast]:
    """Of several baselines each cell meets the most alike, and of those the best.

    Unless the user chose the one row, it must have the cell's size and teacher, which outweigh any method.
    """
    theirs = [cell for row in baselines for cell in row.cells.values() if cell.entries]
    candidates = grouped(sorted(theirs, key=lambda cell: -cell.mean), lambda cell: cell.column)
    # Only keys on which the candidates differ can choose among them, so many cells share one choice.
    keys = [key for key in keys if len({cell.facts.get(key) for cell in theirs}) > 1]

    @cache
    def nearest(
        column: Column, parameters: int, teacher: str, values: tuple[str | None, ...]
    ) -> SeedGroup | None:
        def is_like(other: SeedGroup) -> bool:
            teachers = {teacher, other.facts["teacher weights"]} - {""}
            return is_chosen or (other.result["parameters"] == parameters and len(teachers) < 2)

        def distance(other: SeedGroup) -> tuple[bool, int]:
            pairs = zip(keys, values, strict=True)
            return len(other.entries) < 2, sum(
                own not in (None, other.facts.get(key, own)) for key, own in pairs
            )

        return min(filter(is_like, candidates.get(column, ())), key=distance, default=None)

    pairs, baseline_cells = [], set(theirs)
    for cell in board.cells:
        if cell.is_result and cell not in baseline_cells:
            models = cell.result["parameters"], cell.facts["teacher weights"]
            if baseline := nearest(cell.column, *models, tuple(map(cell.facts.get, keys))):
                pairs.append(Contrast(cell, baseline))
    return pairs


def _tested(pairs: list[Contrast]) -> Contrasts:
    """A table's comparisons are one family for Holm's correction."""
    found = {pair.cell: pair for pair in pairs}
    testable = [pair for pair in pairs if min(len(pair.cell.entries), len(pair.baseline.entries)) > 1]
    tests = [
        t_test(Spread.from_values(pair.cell.scores), Spread.from_values(pair.baseline.scores))
        for pair in testable
    ]
    adjusted = holm([p_value for _, p_value in tests]).tolist()
    for pair, (p_better, p_value), p_holm in zip(testable, tests, adjusted, strict=True):
        found[pair.cell] = replace(pair, p_better=p_better, p_value=p_value, p_holm=p_holm)
    wanted = [
        pair
        for pair, p_holm in zip(testable, adjusted, strict=True)
        if len(testable) <= MOST_RESAMPLED or p_holm < LEVEL
    ]
    for own in grouped(wanted, lambda pair: pair.cell.column).values():
        scorer = _Scorer()
        for pair in own:
            with suppress(OSError, KeyError, ValueError, pa.ArrowException):  # its verdict says so
                found[pair.cell] = replace(found[pair.cell], interval=scorer.interval(pair))
    return found


class _Scorer:
    """Resamples the cells of one column."""

    def __init__(self) -> None:
        self._resamples: Resamples | None = None
        self._scores: dict[SeedGroup, Array] = {}

    def interval(self, pair: Contrast) -> tuple[float, float]:
        ours, theirs = (
            (self._scored(cell), [entry.seed for entry in cell.entries])
            for cell in (pair.cell, pair.baseline)
        )
        return difference_interval(*ours, *theirs)

    def _scored(self, cell: SeedGroup) -> Array:
        if cell not in self._scores:
            tables = [entry.dev_answers() for entry in cell.entries]
            task = cell.result["data"]["task"]
            metric, labels, predictions = bootstrap_inputs(task, cell.column.metric, tables)
            self._resamples = self._resamples or Resamples(metric, labels)
            self._scores[cell] = self._resamples.scores(predictions)
        return self._scores[cell]
