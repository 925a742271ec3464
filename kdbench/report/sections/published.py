"""Sets published scores beside ours, and says why they may not be compared."""

from collections.abc import Iterator
from functools import cache
from statistics import fmean
from typing import Any

import yaml

from kdbench.files import CONF
from kdbench.report.document import Table, Value, points
from kdbench.report.published import PublishedScore, published_scores
from kdbench.report.results.comparison import Comparison, grouped
from kdbench.report.results.records import RunRecord, shown
from kdbench.report.results.seed_groups import Column, Role, SeedGroup
from kdbench.report.results.sweep_index import SweepMembership
from kdbench.report.sections.scores import Record
from kdbench.runs.store import Result

_PLAIN_STUDENT = {"layers": None, "pick": "bottom", "from_teacher": False}


def published_table(study: Comparison) -> Table:
    by_method = grouped(published_scores(), lambda score: (score.task, score.method))
    results = [cell for board in study.boards for cell in board.cells if cell.is_result]
    families = grouped(results, lambda c: (c.column, c.name, c.facts["student"], c.facts.get("teacher")))
    pairs: list[tuple[SeedGroup, PublishedScore]] = []
    for family in families.values():
        cell = max(family, key=lambda cell: cell.mean)
        scores = by_method.get((cell.column.task, cell.result["method"]), [])
        own = [score for score in scores if score.case == cell.name] or _one_row_a_table(scores)
        pairs += [(cell, score) for score in own if _our_value(cell, score) is not None]
    teachers = {
        (cell.teacher, score.paper, score.table, score.split, score.teacher): None
        for cell, score in pairs
        if cell.teacher and "teacher" in cell.result
    }
    pairs += [
        (cell, score)
        for cell, *source in teachers
        for score in by_method.get((cell.column.task, None), [])
        if [score.paper, score.table, score.split, score.teacher] == source
        and score.role == "teacher"
        and _our_value(cell, score) is not None
    ]
    order = {column: index for index, column in enumerate(study.titles)}
    pairs.sort(key=lambda pair: (order[pair[0].column], pair[0].role != "teacher"))
    cited = "; ".join(dict.fromkeys(f"{score.paper}: {score.citation}" for _, score in pairs))
    caption = f"Of each method's rows here, the best, beside what the papers print. {cited}."
    return Table.from_rows("published", caption, [_record(study, *pair) for pair in pairs])


def reproduced_score(entry: RunRecord, places: list[SweepMembership]) -> PublishedScore | None:
    """What its sweep's paper prints for this run, if that can be compared with it.

    A sweep that has no table of its own is held against its paper's main one.
    """
    result = entry.result
    role: Role = "teacher" if result["role"] == "teacher" else "student"
    cell = SeedGroup(role, result["method"], Column.from_record(entry), entry.facts, [entry])
    comparable = [
        score
        for score in published_scores()
        if (score.task, score.role) == (result["task"], role)
        and score.method in (None, result["method"])
        and _our_value(cell, score) is not None
        and not any(_obstacles(cell, score))
    ]
    for place in (place for place in places if not place.is_trial):
        case = place.settings.get("case") if role == "student" else None
        for sweep in (place.sweep_name, f"{place.sweep_name.partition('/')[0]}/main"):
            own = [score for score in comparable if score.sweep == sweep]
            if own := [score for score in own if score.case == case] if case else _one_row_a_table(own):
                return min(own, key=lambda score: (score.split, score.metric != result["primary_metric"]))
    return None


def _one_row_a_table(scores: list[PublishedScore]) -> list[PublishedScore]:
    """Without ablations, which are several rows of one method."""
    tables = grouped(scores, lambda score: (score.paper, score.table, score.split))
    return [score for own in tables.values() if len({other.name for other in own}) == 1 for score in own]


def _record(study: Comparison, cell: SeedGroup, score: PublishedScore) -> Record:
    obstacles = ", ".join(_obstacles(cell, score))
    return {
        "task": study.titles[cell.column],
        "method": cell.title,
        "split": _our_split(cell, score),
        "metric": study.names(score.metric),
        "ours": points(_our_value(cell, score)),
        "published": points(score.value),
        "source": f"{score.paper}, {score.table}: {score.name}",
        "comparable": Value(f"not comparable: {obstacles}" if obstacles else "same data and models"),
        "note": score.note or "",
    }


def metric_value(result: Result, split: str, metric: str) -> float:
    """A metric as the published files name it, such as `f1+accuracy` or `accuracy_mismatched`."""
    parts = (name.partition("_mismatched") for name in metric.split("+"))
    return fmean(result["metrics"][f"{split}{suffix}"][name] for name, suffix, _ in parts)


def _our_split(cell: SeedGroup, score: PublishedScore) -> str:
    return score.split if score.split in cell.result["metrics"] else "dev"


def _our_value(cell: SeedGroup, score: PublishedScore) -> float | None:
    split = _our_split(cell, score)
    try:
        return fmean(metric_value(entry.result, split, score.metric) for entry in cell.entries)
    except KeyError:
        return None


def _obstacles(cell: SeedGroup, score: PublishedScore) -> Iterator[str]:
    result = cell.result
    if score.split != _our_split(cell, score):
        yield "theirs is on test"
    if not all(result["complete"].values()):
        yield "not the full data"
    if cell.role == "student":
        if not _is_model(cell, "student", score.student):
            yield "other student"
        if bool(score.augment) != (cell.facts.get("augment") == "true") or "unlabeled" in result["rows"]:
            yield "other added data"
    if (cell.role == "teacher" or "teacher" in result) and not _is_model(cell, "teacher", score.teacher):
        yield "other teacher"


def _is_model(cell: SeedGroup, group: str, name: str | None) -> bool:
    if name is None:
        return False
    wanted = {"checkpoint": None} | (_PLAIN_STUDENT if group == "student" else {}) | _option(group, name)
    return all(cell.facts.get(f"{group}.{key}") == shown(value) for key, value in wanted.items())


@cache
def _option(group: str, name: str) -> dict[str, Any]:
    return dict(yaml.safe_load((CONF / group / f"{name}.yaml").read_bytes()))
