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


def _grids(study: Comparison) -> Iterator[tuple[str, Grids]]:
    """By task. Cells share a grid if what was not swept is alike, and a search's trials have their own."""
    swept = {key.partition(".")[0] for key in study.swept}
    fixed = [key for key in _SETTING if key.split()[0] not in swept]
    cells = [cell for cell in study.cells if cell.entries and cell.role != "teacher"]

    def task_of(cell: SeedGroup) -> str:
        return cell.column.task if "max_train" in swept else study.titles[cell.column]

    for title, own in grouped(cells, task_of).items():
        if "max_train" in swept:
            incomplete = dict.fromkeys(split for cell in own for split in cell.column.incomplete)
            title = marked(study.names(title), tuple(incomplete))
        grids = {}
        for name, namesakes in grouped(own, lambda cell: cell.display).items():
            alike = grouped(namesakes, lambda cell: (cell.role, *map(cell.facts.get, fixed))).values()
            varied = [grid for grid in alike if len(grid) > 1]
            keys = [key for key in fixed if len({grid[0].facts.get(key) for grid in varied}) > 1]
            for grid in varied:
                label = " ".join([name, *(f"{key}={grid[0].facts.get(key)}" for key in keys)])
                grids[label + ", search" * (grid[0].role == "trial" and len(varied) > 1)] = grid
        yield title, grids


def _values(cells: Iterable[SeedGroup], knob: str) -> list[str]:
    values = list(dict.fromkeys(cell.facts[knob] for cell in cells if knob in cell.facts))
    return sorted(values, key=float) if _are_numbers(values) else values


def _are_numbers(values: list[str]) -> bool:
    try:
        return bool(np.isfinite(np.array(values, dtype=float)).all())
    except ValueError:
        return False


def knob_figures(study: Comparison, contrasts: Contrasts, styles: Styles) -> Iterator[Figure]:
    by_task = list(_grids(study))
    for knob in study.swept:
        for title, grids in by_task:
            if varied := {name: cells for name, cells in grids.items() if len(_values(cells, knob)) > 1}:
                drawn = [cell for cells in varied.values() for cell in cells]
                baseline = baseline_beside(study, contrasts, drawn)
                labels = title, study.names(knob), study.score_axis(drawn[0].column)
                caption = _knob_caption(study, title, knob, varied, baseline)
                draw = partial(_draw_knob, labels, knob, varied, baseline, styles)
                yield Figure(f"knob {knob} {title}", caption, draw)


def _knob_caption(study: Comparison, title: str, knob: str, grids: Grids, baseline: SeedGroup | None) -> str:
    is_alone = all(len(cells) == len(_values(cells, knob)) for cells in grids.values())
    others = [
        study.names(other)
        for other in study.swept
        if other != knob and any(len(_values(cells, other)) > 1 for cells in grids.values())
    ]
    has_spread = any(len(cell.entries) > 1 for cells in grids.values() for cell in cells)
    spread = "as means ± one standard deviation over seeds" if has_spread else "with one seed a point"
    caption = f"{title}: score against {study.names(knob)}, {spread}."
    caption += " A line joins the best points at each value." * (not is_alone)
    if baseline:
        band = ", and its band one standard deviation" * (len(baseline.entries) > 1)
        caption += f" The dashed line is {baseline.label}{band}."
    return caption + f" Also varying: {', '.join(others)}." * bool(others)


def _in_points(cell: SeedGroup) -> Spread:
    return Spread.from_values([100 * score for score in cell.scores])


def _draw_baseline(baseline: SeedGroup, axes: Axes) -> None:
    spread = _in_points(baseline)
    axes.axhline(spread.mean, color=MUTED, linestyle="--", linewidth=1, gid=baseline.label)
    if spread.deviation:
        band = spread.mean - spread.deviation, spread.mean + spread.deviation
        axes.axhspan(*band, color=MUTED, alpha=0.12, linewidth=0)


def _draw_knob(
    labels: Labels, knob: str, grids: Grids, baseline: SeedGroup | None, styles: Styles, axes: Axes
) -> None:
    values = _values((cell for cells in grids.values() for cell in cells), knob)
    is_numeric = _are_numbers(values)
    styles = styles if styles.keys() >= grids.keys() else styles_for(grids)
    at = {value: float(value) if is_numeric else index for index, value in enumerate(values)}
    for name, cells in grids.items():
        by_value = grouped((cell for cell in cells if knob in cell.facts), lambda cell: cell.facts[knob])
        points = [(at[value], 100 * cell.mean) for value, own in by_value.items() for cell in own]
        colour = styles[name]["color"]
        axes.plot(*zip(*points, strict=True), ".", color=colour, alpha=0.3)
        order = sorted(by_value, key=at.__getitem__)
        best = [_in_points(max(by_value[value], key=lambda cell: cell.mean)) for value in order]
        x, y = [at[value] for value in order], [own.mean for own in best]
        deviations = [np.nan if own.deviation is None else own.deviation for own in best]
        if not np.isnan(deviations).all():
            axes.errorbar(x, y, deviations, fmt="none", color=colour, alpha=0.6, elinewidth=1, capsize=2.5)
        axes.plot(x, y, gid=name, linestyle="-" if is_numeric else "", **styles[name])
    if baseline:
        _draw_baseline(baseline, axes)
    if is_numeric and 0 < 10 * float(values[0]) <= float(values[-1]):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    places = axes.xaxis.get_transform().transform(np.array([at[value] for value in values], dtype=float))
    labelled, last = [], -np.inf
    for value, place in zip(values, places, strict=True):
        if place - last >= np.ptp(places) / 8:  # nearer labels would overlap
            labelled.append(value)
            last = place
    axes.set_xticks([at[value] for value in labelled], [short(value, 12) for value in labelled])
    name_axes(axes, *labels)
    add_legend(axes)


def heat_figures(study: Comparison) -> Iterator[Figure]:
    for title, grids in _grids(study):
        for name, cells in grids.items():
            knobs = [knob for knob in study.swept if len(_values(cells, knob)) > 1]
            for x, y in combinations(knobs, 2):
                best: dict[tuple[str, str], float] = {}
                for cell in sorted(cells, key=lambda cell: cell.mean):
                    if x in cell.facts and y in cell.facts:
                        best[cell.facts[x], cell.facts[y]] = 100 * cell.mean
                across, up = _values(cells, x), _values(cells, y)
                if len(best) > max(len(across), len(up)):  # else the two only vary together
                    grid = [[best.get((column, row), np.nan) for column in across] for row in up]
                    score, x_name, y_name = study.score_axis(cells[0].column), study.names(x), study.names(y)
                    caption = f"{name} on {title}: {score} over {x_name} and {y_name}."
                    caption += " Each field has its best point." * (len(best) < len(cells))
                    draw = partial(_draw_heat, f"{name}, {title}", grid, (x_name, across), (y_name, up))
                    yield Figure(f"heat {name} {x} {y} {title}", caption, draw)


def _draw_heat(
    title: str, grid: list[list[float]], x: tuple[str, list[str]], y: tuple[str, list[str]], axes: Axes
) -> None:
    heat_map(axes, grid, x[1], y[1], ".1f")
    name_axes(axes, title, x[0], y[0])
