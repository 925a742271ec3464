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


def _by_task(study: Comparison) -> Iterator[tuple[str, list[SeedGroup], list[SeedGroup]]]:
    """Each column's title, teachers and students."""
    for board in study.boards:
        for column, cells in grouped(
            (cell for cell in board.cells if cell.entries), lambda c: c.column
        ).items():
            roles = grouped(cells, lambda cell: cell.role)
            if "student" in roles:
                yield board.columns[column], roles.get("teacher", []), roles["student"]


def score_figures(study: Comparison, contrasts: Contrasts) -> Iterator[Figure]:
    for title, teachers, students in _by_task(study):
        best = sorted(students, key=lambda cell: cell.mean)[-_MOST_ROWS:]
        caption = f"{title}: each seed, the mean and its 95% interval."
        caption += " The dashed line is the teacher." * bool(teachers)
        caption += f" The best {len(best)} of {len(students)} rows." * (len(best) < len(students))
        draw = partial(_draw_scores, title, study.score_axis(best[0].column), teachers, best, contrasts)
        yield Figure(f"scores {title}", caption, draw, height=max(1.9, 0.9 + 0.24 * len(best)))


def _draw_scores(
    title: str,
    score: str,
    teachers: list[SeedGroup],
    cells: list[SeedGroup],
    contrasts: Contrasts,
    axes: Axes,
) -> None:
    for place, cell in enumerate(cells):
        colour = {"better": BLUE, "worse": ORANGE}.get(
            contrasts[cell].verdict if cell in contrasts else "", INK
        )
        scores = [100 * score for score in cell.scores]
        if bounds := Spread.from_values(scores).interval:
            axes.plot(bounds, [place] * 2, color=colour, alpha=0.25, linewidth=5, solid_capstyle="butt")
            axes.plot(scores, [place] * len(scores), "|", color=colour, markersize=6)
        axes.plot(100 * cell.mean, place, "o", color=colour)
    for teacher in teachers:
        axes.axvline(100 * teacher.mean, color=MUTED, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(cells)), [short(cell.label) for cell in cells])
    axes.set_ylim(-0.6, len(cells) - 0.4)
    name_axes(axes, title, score)


def latency_figures(study: Comparison, timings: Timings, styles: Styles) -> Iterator[Figure]:
    """Where no model of a task has been timed, its size stands in."""
    for title, teachers, students in _by_task(study):
        cells = [*teachers, *students]
        costs = {cell: timings[key] for cell in cells if (key := model_key(cell.result)) in timings}
        if any(cell in costs for cell in students):
            name, unit = "latency", "milliseconds for one text, on a CPU"
            caption = f"{title}: score against measured latency."
            caption += " Models that were not timed are left out." * (len(costs) < len(cells))
        else:
            costs = {cell: cell.result["parameters"] / 1e6 for cell in cells}
            name, unit = "size", "parameters, in millions"
            caption = f"{title}: score against size. `kdbench analyze` measures latency."
        draw = partial(_draw_costs, title, costs, unit, study.score_axis(students[0].column), styles)
        yield Figure(f"{name} {title}", caption, draw)


def _draw_costs(
    title: str, costs: dict[SeedGroup, float], unit: str, score: str, styles: Styles, axes: Axes
) -> None:
    for name, cells in grouped(costs, lambda cell: cell.display if cell.role == "student" else None).items():
        style = {"color": MUTED, "marker": "*", "markersize": 10} if name is None else styles[name]
        x, y = [costs[cell] for cell in cells], [100 * cell.mean for cell in cells]
        axes.plot(x, y, linestyle="", gid=name or "teacher", alpha=0.85, **style)
    axes.set_xlim(0, 1.1 * max(costs.values()))
    name_axes(axes, title, unit, score)
    add_legend(axes)
