"""Picks the best point of each search, by the stored scores alone."""

from collections import defaultdict
from collections.abc import Collection
from statistics import fmean

from kdbench.console import log
from kdbench.runs.completeness import incomplete_splits, marked
from kdbench.runs.manifest import Pick
from kdbench.runs.selection import selected_by, selection_split
from kdbench.runs.store import Store
from kdbench.sweep.compose.points import Choice, Point, format_overrides
from kdbench.sweep.planning.plan import Stage
from kdbench.sweep.search.searches import Search


def make_picks(
    stage: Stage, store: Store, picks: dict[Search, tuple[Choice, ...]], left_behind: Collection[str] = ()
) -> list[Pick]:
    """Picks each search's best point, and returns the records for the manifest.

    The choices are added to `picks`, where a search has any finished point. `left_behind` lost at a rung.
    """
    records = []
    for search, members in stage.members.items():
        if not members:  # nothing varies, or the teacher is used as it is
            picks[search] = ()
            continue
        record, choices, paused = _pick(search, members, store, left_behind)
        records.append(record)
        which = f"{stage.spec.name}{f' for {format_overrides(search.group)}' if search.group else ''}"
        if choices is None:
            log.warning(f"no run of the stage {which} finished, so the stages after it are not run.")
            continue
        picks[search] = choices
        if record.tried > 1:
            result = store.run(record.runs[0]).result()
            assert result is not None
            score = marked(
                f"{selection_split(result['metrics'])} {record.score:.4f}", incomplete_splits(result)
            )
            best = f"{format_overrides(record.settings or {})} ({score})"
            log.info(f"The best of {record.finished + paused} in {which}: {best}")
        if record.finished + paused < record.tried:
            log.warning(
                f"the pick of the stage {which} is among only {record.finished + paused} of its "
                f"{record.tried} points, since the others failed. It may change when they finish."
            )
    return records


def _pick(
    search: Search, members: list[tuple[Point, str]], store: Store, left_behind: Collection[str]
) -> tuple[Pick, tuple[Choice, ...] | None, int]:
    """Returns the record of a search, its best choices, and how many of its points lost at a rung."""
    by_settings: dict[str, list[tuple[Point, str]]] = defaultdict(list)
    for point, run in members:
        by_settings[repr([(axis.key, value) for axis, value in search.searched(point)])].append((point, run))
    # Points that differ only in a knob with no effect are one.
    points: dict[tuple[str, ...], Point] = {}
    for same_settings in by_settings.values():
        points.setdefault(tuple(run for _, run in same_settings), same_settings[0][0])
    scores = {}
    for runs in points:
        results = list(filter(None, (store.run(run).result() for run in runs)))
        if len(results) == len(runs):
            scores[runs] = fmean(map(selected_by, results))
    best = max(scores, key=lambda runs: scores[runs], default=())
    choices = search.searched(points[best]) if best else None
    settings = None if choices is None else {axis.key: value for axis, value in choices}
    counts = {"tried": len(points), "finished": len(scores)}
    paused = sum(runs not in scores and all(run in left_behind for run in runs) for runs in points)
    record = Pick(group=search.group, **counts, settings=settings, runs=list(best), score=scores.get(best))
    return record, choices, paused
