"""Training curves, by term."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from statistics import fmean

from matplotlib.axes import Axes

from kdbench.report.figures.canvas import Figure, Styles, add_legend, name_axes, styles_for, use_log_y
from kdbench.report.results.comparison import Comparison, grouped
from kdbench.report.results.seed_groups import SeedGroup

Line = list[tuple[float, float]]  # epochs and values

_MOST_ROWS = 8
_MOST_POINTS = 200


def curve_figures(study: Comparison, styles: Styles) -> Iterator[Figure]:
    """A term that several rows have gets a panel. The terms that only one has share one."""
    for board in study.boards:
        students = (cell for cell in board.cells if cell.is_result)
        for column, cells in grouped(students, lambda cell: cell.column).items():
            title, chosen = board.columns[column], _leading(cells)
            is_named = all(cell.label == cell.display for cell in chosen)
            own_styles = styles if is_named else styles_for(cell.label for cell in chosen)
            curves = {cell.label: mean_curves(cell) for cell in chosen}
            users = Counter(key for own in curves.values() for key in own if key.startswith("terms/"))
            cut = f" {len(chosen)} of {len(cells)} rows: each method's best first." * (
                len(chosen) < len(cells)
            )
            for key in (f"dev/{column.metric}", *(key for key, count in users.items() if count > 1)):
                if lines := {label: own[key] for label, own in curves.items() if key in own}:
                    kind, _, name = key.partition("/")
                    shown = f"{kind}/{study.names(name)}"
                    what = f"{'the term' if kind == 'terms' else kind} {study.names(name)}"
                    caption = f"{title}: {what} in training, as means over seeds.{cut}"
                    yield Figure(
                        f"curve {title} {key}", caption, partial(_draw, title, shown, lines, own_styles)
                    )
            for label, own in curves.items():
                if lines := {key.removeprefix("terms/"): own[key] for key in own if users[key] == 1}:
                    draw = partial(_draw, f"{label}, {title}", "terms/value", lines, styles_for(lines))
                    yield Figure(f"curve {title} {label}", f"{title}: the terms that only {label} has.", draw)


def _leading(cells: list[SeedGroup]) -> list[SeedGroup]:
    ranked = grouped(sorted(cells, key=lambda cell: -cell.mean), lambda cell: cell.name)
    turns = {cell: turn for own in ranked.values() for turn, cell in enumerate(own)}
    chosen = set(sorted(cells, key=lambda cell: (turns[cell], -cell.mean))[:_MOST_ROWS])
    return [cell for cell in cells if cell in chosen]


def mean_curves(cell: SeedGroup) -> dict[str, Line]:
    values: dict[str, dict[float, list[float]]] = {}
    for entry in cell.entries:
        for record in entry.curve():
            for key, value in record.items():
                values.setdefault(key, {}).setdefault(record["epoch"], []).append(value)
    return {key: sorted((epoch, fmean(own)) for epoch, own in line.items()) for key, line in values.items()}


def _thinned(line: Line) -> Line:
    """Means over stretches, so that a long run's figure stays small."""
    stride = -(-len(line) // _MOST_POINTS)
    stretches = (line[start : start + stride] for start in range(0, len(line), stride))
    return [(own[-1][0], fmean(value for _, value in own)) for own in stretches]


def _draw(title: str, key: str, lines: dict[str, Line], styles: Styles, axes: Axes) -> None:
    is_term = key.startswith("terms/")
    for label, line in lines.items():
        epochs, values = zip(*_thinned(line), strict=True)
        heights = [value if is_term else 100 * value for value in values]
        axes.plot(epochs, heights, gid=label, markevery=-(-len(epochs) // 4), markersize=3.5, **styles[label])
    positive = [value for line in lines.values() for _, value in line if value > 0]
    if is_term and positive and max(positive) > 30 * min(positive):
        use_log_y(axes)
    unit = f"{key.removeprefix('terms/')}, unweighted" if is_term else f"{key.replace('/', ' ', 1)} × 100"
    name_axes(axes, title, "epoch", unit)
    add_legend(axes)
