"""Holds each result against a baseline, and says which differences are supported."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import get_args

import numpy as np
import pyarrow as pa

from kdbench.errors import UserError, did_you_mean
from kdbench.report.results.comparison import Comparison, Row, ScoreTable, grouped
from kdbench.report.results.seed_groups import Column, SeedGroup
from kdbench.report.stats.bootstrap import Resamples, difference_interval
from kdbench.report.stats.intervals import LEVEL, Spread, holm, t_test
from kdbench.runs.resamples import read_resampled
from kdbench.schema import Metric
from kdbench.tasks.kinds.resampling import bootstrap_inputs
from kdbench.tasks.metrics import Array

DEFAULT_BASELINES = ("kd", "finetune")  # the first that a table has
MOST_RESAMPLED = 200  # of more comparisons, only those that pass the t-test are bootstrapped


@dataclass(frozen=True)
class Contrast:
    """A seed group against its baseline, with the results of the tests."""

    group: SeedGroup
    baseline: SeedGroup
    p_better: float | None = None  # None with one seed
    p_value: float | None = None
    p_holm: float | None = None
    interval: tuple[float, float] | None = None  # the bootstrap's

    @property
    def difference(self) -> float:
        return self.group.mean - self.baseline.mean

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


def contrasts_of(comparison: Comparison, baseline: str | None) -> Contrasts:
    """Tests each result against its baseline.

    `baseline` is a method, a case, a row's label or the start of a run's id.
    """
    found: Contrasts = {}
    is_known = baseline is None
    for table in comparison.tables:
        names = DEFAULT_BASELINES if baseline is None else (baseline,)
        if rows := next(filter(None, (_rows_named(table, name) for name in names)), None):
            found |= _tested(
                _paired(table, rows, ["student", *comparison.swept], bool(baseline) and len(rows) == 1)
            )
            is_known = True
    if baseline is not None and not is_known:
        labels = list(dict.fromkeys(group.label for group in comparison.cells if group.role == "student"))
        hint = did_you_mean(baseline, labels) or f" There are: {', '.join(labels[:10]) or 'none'}."
        raise UserError(f"--baseline {baseline} is no method, case, row or run among the results.{hint}")
    return found


def baseline_beside(
    comparison: Comparison, contrasts: Contrasts, groups: list[SeedGroup]
) -> SeedGroup | None:
    """Returns the result to draw as a line across a figure of `groups`, which is not one of them.

    It is the best of the baselines that fit their models: those of the tests, or else the default ones.
    """
    shared = {(group.column, group.result["parameters"]) for group in groups}
    teachers = {group.config["teacher weights"] for group in groups} | {""}
    alike = [
        group
        for group in comparison.cells
        if group.is_result
        and shared == {(group.column, group.result["parameters"])}
        and group.config["teacher weights"] in teachers
    ]
    tested = {contrast.baseline for contrast in contrasts.values()}
    for candidates in (
        [contrasts[group].baseline for group in groups if group in contrasts and len(shared) == 1],
        [group for group in alike if group in tested],
        *([group for group in alike if group.result["method"] == method] for method in DEFAULT_BASELINES),
    ):
        if others := set(candidates).difference(groups):
            return max(others, key=lambda group: (group.mean, group.label))
    return None


def _rows_named(table: ScoreTable, name: str) -> list[Row]:
    rows = [row for row in table.rows if row.first.is_result]

    def ids(row: Row) -> Iterable[str]:
        return (record.id for group in row.groups.values() for record in group.entries)

    return (
        [row for row in rows if name in (row.label, row.plain_label, row.name, row.first.name)]
        or [row for row in rows if name == row.first.result["method"]]
        or [row for row in rows if len(name) >= 4 and any(run.startswith(name) for run in ids(row))]
    )


def _paired(table: ScoreTable, baselines: list[Row], keys: list[str], is_chosen: bool) -> list[Contrast]:
    """Pairs each result with the most alike of the baselines, and of those the best.

    Unless the user chose the one row, it must have the result's size and teacher, which outweigh any method.
    """
    finished = [group for row in baselines for group in row.groups.values() if group.entries]
    candidates = grouped(sorted(finished, key=lambda group: -group.mean), lambda group: group.column)
    # Only keys on which the candidates differ can choose among them, so many groups share one choice.
    keys = [key for key in keys if len({group.config.get(key) for group in finished}) > 1]

    @cache
    def nearest(
        column: Column, parameters: int, teacher: str, values: tuple[str | None, ...]
    ) -> SeedGroup | None:
        def is_like(other: SeedGroup) -> bool:
            teachers = {teacher, other.config["teacher weights"]} - {""}
            return is_chosen or (other.result["parameters"] == parameters and len(teachers) < 2)

        def distance(other: SeedGroup) -> tuple[bool, int]:
            pairs = zip(keys, values, strict=True)
            return len(other.entries) < 2, sum(
                value not in (None, other.config.get(key, value)) for key, value in pairs
            )

        return min(filter(is_like, candidates.get(column, ())), key=distance, default=None)

    pairs, baseline_groups = [], set(finished)
    for group in table.groups:
        if group.is_result and group not in baseline_groups:
            models = group.result["parameters"], group.config["teacher weights"]
            values = tuple(map(group.config.get, keys))
            baseline = nearest(group.column, *models, values)
            if baseline is None and "teacher.run" in group.config:  # its teacher is what is on trial
                baseline = nearest(group.column, models[0], "", values)
            if baseline:
                pairs.append(Contrast(group, baseline))
    return pairs


def _tested(pairs: list[Contrast]) -> Contrasts:
    """Runs the t-test and the bootstrap on each pair.

    A table's comparisons are one family for Holm's correction.
    """
    found = {pair.group: pair for pair in pairs}
    testable = [pair for pair in pairs if min(len(pair.group.entries), len(pair.baseline.entries)) > 1]
    tests = [
        t_test(Spread.from_values(pair.group.scores), Spread.from_values(pair.baseline.scores))
        for pair in testable
    ]
    adjusted = holm([p_value for _, p_value in tests]).tolist()
    for pair, (p_better, p_value), p_holm in zip(testable, tests, adjusted, strict=True):
        found[pair.group] = replace(pair, p_better=p_better, p_value=p_value, p_holm=p_holm)
    wanted = [
        pair
        for pair, p_holm in zip(testable, adjusted, strict=True)
        if len(testable) <= MOST_RESAMPLED or p_holm < LEVEL
    ]
    for of_column in grouped(wanted, lambda pair: pair.group.column).values():
        scorer = _Scorer()
        for pair in of_column:
            with suppress(OSError, KeyError, ValueError, pa.ArrowException):  # its verdict says so
                found[pair.group] = replace(found[pair.group], interval=scorer.interval(pair))
    return found


class _Scorer:
    """Resamples the seed groups of one column."""

    def __init__(self) -> None:
        self._resamples: Resamples | None = None
        self._scores: dict[SeedGroup, Array] = {}

    def interval(self, pair: Contrast) -> tuple[float, float]:
        result, baseline = (
            (self._scored(group), [record.seed for record in group.entries])
            for group in (pair.group, pair.baseline)
        )
        return difference_interval(*result, *baseline)

    def _scored(self, group: SeedGroup) -> Array:
        if group.column.metric not in get_args(Metric):  # the user's own
            return np.array([read_resampled(record.folder, record.result) for record in group.entries])
        if group not in self._scores:
            tables = [record.dev_answers() for record in group.entries]
            task = group.result["data"]["task"]
            metric, labels, predictions = bootstrap_inputs(task, group.column.metric, tables)
            self._resamples = self._resamples or Resamples(metric, labels)
            self._scores[group] = self._resamples.scores(predictions)
        return self._scores[group]
