"""Scores with their intervals, and scores against latency."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes

from kdbench.report.figures.canvas import (
    BLUE,
    INK,
    MUTED,
    ORANGE,
    Figure,
    Styles,
    add_legend,
    name_axes,
    short,
)
from kdbench.report.results.comparison import Comparison, grouped
from kdbench.report.results.seed_groups import SeedGroup
from kdbench.report.stats.contrasts import Contrasts
from kdbench.report.stats.intervals import Spread
from kdbench.runs.timings import Timings, model_key

_MOST_ROWS = 20


def _by_task(comparison: Comparison) -> Iterator[tuple[str, list[SeedGroup], list[SeedGroup]]]:
    """Yields each column's title, teachers and students."""
    for table in comparison.tables:
        for column, groups in grouped(
            (group for group in table.groups if group.entries), lambda c: c.column
        ).items():
            roles = grouped(groups, lambda group: group.role)
            if "student" in roles:
                yield table.columns[column], roles.get("teacher", []), roles["student"]


def score_figures(comparison: Comparison, contrasts: Contrasts) -> Iterator[Figure]:
    """Yields a plot for each task of its rows' seeds, means and intervals."""
    for title, teachers, students in _by_task(comparison):
        best = sorted(students, key=lambda group: group.mean)[-_MOST_ROWS:]
        caption = f"{title}: each seed, the mean and its 95% interval."
        caption += " The dashed line is the teacher." * bool(teachers)
        caption += f" The best {len(best)} of {len(students)} rows." * (len(best) < len(students))
        draw = partial(_draw_scores, title, comparison.score_axis(best[0].column), teachers, best, contrasts)
        yield Figure(f"scores {title}", caption, draw, height=max(1.9, 0.9 + 0.24 * len(best)))


def _draw_scores(
    title: str,
    score: str,
    teachers: list[SeedGroup],
    groups: list[SeedGroup],
    contrasts: Contrasts,
    axes: Axes,
) -> None:
    for position, group in enumerate(groups):
        colour = {"better": BLUE, "worse": ORANGE}.get(
            contrasts[group].verdict if group in contrasts else "", INK
        )
        scores = [100 * score for score in group.scores]
        if bounds := Spread.from_values(scores).interval:
            axes.plot(bounds, [position] * 2, color=colour, alpha=0.25, linewidth=5, solid_capstyle="butt")
            axes.plot(scores, [position] * len(scores), "|", color=colour, markersize=6)
        axes.plot(100 * group.mean, position, "o", color=colour)
    for teacher in teachers:
        axes.axvline(100 * teacher.mean, color=MUTED, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(groups)), [short(group.label) for group in groups])
    axes.set_ylim(-0.6, len(groups) - 0.4)
    name_axes(axes, title, score)


def latency_figures(comparison: Comparison, timings: Timings, styles: Styles) -> Iterator[Figure]:
    """Yields a plot for each task of score against latency.

    Where no model of a task has been timed, its size stands in.
    """
    for title, teachers, students in _by_task(comparison):
        groups = [*teachers, *students]
        costs = {group: timings[key] for group in groups if (key := model_key(group.result)) in timings}
        if any(group in costs for group in students):
            name, unit = "latency", "milliseconds for one text, on a CPU"
            caption = f"{title}: score against measured latency."
            caption += " Models that were not timed are left out." * (len(costs) < len(groups))
        else:
            costs = {
                group: group.result["parameters"] / 1e6 for group in groups if group.result["parameters"]
            }
            name, unit = "size", "parameters, in millions"
            caption = f"{title}: score against size. `kdbench analyze` measures latency."
        draw = partial(_draw_costs, title, costs, unit, comparison.score_axis(students[0].column), styles)
        yield Figure(f"{name} {title}", caption, draw)


def _draw_costs(
    title: str, costs: dict[SeedGroup, float], unit: str, score: str, styles: Styles, axes: Axes
) -> None:
    for name, groups in grouped(
        costs, lambda group: group.display if group.role == "student" else None
    ).items():
        style = {"color": MUTED, "marker": "*", "markersize": 10} if name is None else styles[name]
        x, y = [costs[group] for group in groups], [100 * group.mean for group in groups]
        axes.plot(x, y, linestyle="", gid=name or "teacher", alpha=0.85, **style)
    axes.set_xlim(0, 1.1 * max(costs.values()))
    name_axes(axes, title, unit, score)
    add_legend(axes)
