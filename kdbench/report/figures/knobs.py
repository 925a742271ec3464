"""Score against each swept knob, and heat maps over two."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from kdbench.report.figures.canvas import (
    MUTED,
    Figure,
    Styles,
    add_legend,
    heat_map,
    name_axes,
    short,
    styles_for,
)
from kdbench.report.results.comparison import Comparison, grouped
from kdbench.report.results.seed_groups import SeedGroup
from kdbench.report.stats.contrasts import Contrasts, baseline_beside
from kdbench.report.stats.intervals import Spread
from kdbench.runs.completeness import marked

Grids = dict[str, list[SeedGroup]]  # by method or case
Labels = tuple[str, str, str]  # the title, and those of the x and y axes

_SETTING = ("student", "teacher weights", "lr", "epochs", "batch_size", "max_length", "augment")


def _grids(comparison: Comparison) -> Iterator[tuple[str, Grids]]:
    """Yields each task's title and grids.

    Groups share a grid if what was not swept is alike, and a search's trials have separate ones.
    """
    swept = {key.partition(".")[0] for key in comparison.swept}
    fixed = [key for key in _SETTING if key.split()[0] not in swept]
    groups = [group for group in comparison.cells if group.entries and group.role != "teacher"]

    def task_of(group: SeedGroup) -> str:
        return group.column.task if "max_train" in swept else comparison.titles[group.column]

    for title, of_task in grouped(groups, task_of).items():
        if "max_train" in swept:
            incomplete = dict.fromkeys(split for group in of_task for split in group.column.incomplete)
            title = marked(comparison.names(title), tuple(incomplete))
        grids = {}
        for name, namesakes in grouped(of_task, lambda group: group.display).items():
            alike = grouped(namesakes, lambda group: (group.role, *map(group.config.get, fixed))).values()
            varied = [grid for grid in alike if len(grid) > 1]
            keys = [key for key in fixed if len({grid[0].config.get(key) for grid in varied}) > 1]
            for grid in varied:
                label = " ".join([name, *(f"{key}={grid[0].config.get(key)}" for key in keys)])
                grids[label + ", search" * (grid[0].role == "trial" and len(varied) > 1)] = grid
        yield title, grids


def _values(groups: Iterable[SeedGroup], knob: str) -> list[str]:
    values = list(dict.fromkeys(group.config[knob] for group in groups if knob in group.config))
    return sorted(values, key=float) if _are_numbers(values) else values


def _are_numbers(values: list[str]) -> bool:
    try:
        return bool(np.isfinite(np.array(values, dtype=float)).all())
    except ValueError:
        return False


def knob_figures(comparison: Comparison, contrasts: Contrasts, styles: Styles) -> Iterator[Figure]:
    """Yields a plot of score against each swept knob, for each task."""
    by_task = list(_grids(comparison))
    for knob in comparison.swept:
        for title, grids in by_task:
            if varied := {name: groups for name, groups in grids.items() if len(_values(groups, knob)) > 1}:
                drawn = [group for groups in varied.values() for group in groups]
                baseline = baseline_beside(comparison, contrasts, drawn)
                labels = title, comparison.names(knob), comparison.score_axis(drawn[0].column)
                caption = _knob_caption(comparison, title, knob, varied, baseline)
                draw = partial(_draw_knob, labels, knob, varied, baseline, styles)
                yield Figure(f"knob {knob} {title}", caption, draw)


def _knob_caption(
    comparison: Comparison, title: str, knob: str, grids: Grids, baseline: SeedGroup | None
) -> str:
    is_alone = all(len(groups) == len(_values(groups, knob)) for groups in grids.values())
    others = [
        comparison.names(other)
        for other in comparison.swept
        if other != knob and any(len(_values(groups, other)) > 1 for groups in grids.values())
    ]
    has_spread = any(len(group.entries) > 1 for groups in grids.values() for group in groups)
    spread = "as means ± one standard deviation over seeds" if has_spread else "with one seed a point"
    caption = f"{title}: score against {comparison.names(knob)}, {spread}."
    caption += " A line joins the best points at each value." * (not is_alone)
    if baseline:
        band = ", and its band one standard deviation" * (len(baseline.entries) > 1)
        caption += f" The dashed line is {baseline.label}{band}."
    return caption + f" Also varying: {', '.join(others)}." * bool(others)


def _in_points(group: SeedGroup) -> Spread:
    return Spread.from_values([100 * score for score in group.scores])


def _draw_baseline(baseline: SeedGroup, axes: Axes) -> None:
    spread = _in_points(baseline)
    axes.axhline(spread.mean, color=MUTED, linestyle="--", linewidth=1, gid=baseline.label)
    if spread.deviation:
        band = spread.mean - spread.deviation, spread.mean + spread.deviation
        axes.axhspan(*band, color=MUTED, alpha=0.12, linewidth=0)


def _draw_knob(
    labels: Labels, knob: str, grids: Grids, baseline: SeedGroup | None, styles: Styles, axes: Axes
) -> None:
    values = _values((group for groups in grids.values() for group in groups), knob)
    is_numeric = _are_numbers(values)
    styles = styles if styles.keys() >= grids.keys() else styles_for(grids)
    at = {value: float(value) if is_numeric else index for index, value in enumerate(values)}
    for name, groups in grids.items():
        by_value = grouped(
            (group for group in groups if knob in group.config), lambda group: group.config[knob]
        )
        points = [(at[value], 100 * group.mean) for value, alike in by_value.items() for group in alike]
        colour = styles[name]["color"]
        axes.plot(*zip(*points, strict=True), ".", color=colour, alpha=0.3)
        order = sorted(by_value, key=at.__getitem__)
        best = [_in_points(max(by_value[value], key=lambda group: group.mean)) for value in order]
        x, y = [at[value] for value in order], [spread.mean for spread in best]
        deviations = [np.nan if spread.deviation is None else spread.deviation for spread in best]
        if not np.isnan(deviations).all():
            axes.errorbar(x, y, deviations, fmt="none", color=colour, alpha=0.6, elinewidth=1, capsize=2.5)
        axes.plot(x, y, gid=name, linestyle="-" if is_numeric else "", **styles[name])
    if baseline:
        _draw_baseline(baseline, axes)
    if is_numeric and 0 < 10 * float(values[0]) <= float(values[-1]):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    positions = axes.xaxis.get_transform().transform(np.array([at[value] for value in values], dtype=float))
    labelled, last = [], -np.inf
    for value, position in zip(values, positions, strict=True):
        if position - last >= np.ptp(positions) / 8:  # nearer labels would overlap
            labelled.append(value)
            last = position
    axes.set_xticks([at[value] for value in labelled], [short(value, 12) for value in labelled])
    name_axes(axes, *labels)
    add_legend(axes)


def heat_figures(comparison: Comparison) -> Iterator[Figure]:
    """Yields a heat map of scores for each pair of knobs that vary independently."""
    for title, grids in _grids(comparison):
        for name, groups in grids.items():
            knobs = [knob for knob in comparison.swept if len(_values(groups, knob)) > 1]
            for x, y in combinations(knobs, 2):
                best: dict[tuple[str, str], float] = {}
                for group in sorted(groups, key=lambda group: group.mean):
                    if x in group.config and y in group.config:
                        best[group.config[x], group.config[y]] = 100 * group.mean
                across, up = _values(groups, x), _values(groups, y)
                if len(best) > max(len(across), len(up)):  # else the two only vary together
                    grid = [[best.get((column, row), np.nan) for column in across] for row in up]
                    score, x_name, y_name = (
                        comparison.score_axis(groups[0].column),
                        comparison.names(x),
                        comparison.names(y),
                    )
                    caption = f"{name} on {title}: {score} over {x_name} and {y_name}."
                    caption += " Each field has its best point." * (len(best) < len(groups))
                    draw = partial(_draw_heat, f"{name}, {title}", grid, (x_name, across), (y_name, up))
                    yield Figure(f"heat {name} {x} {y} {title}", caption, draw)


def _draw_heat(
    title: str, grid: list[list[float]], x: tuple[str, list[str]], y: tuple[str, list[str]], axes: Axes
) -> None:
    heat_map(axes, grid, x[1], y[1], ".1f")
    name_axes(axes, title, x[0], y[0])
