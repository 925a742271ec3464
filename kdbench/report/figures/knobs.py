"""Score against each swept knob, and heat maps over two."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from kdbench.report.cells import Cell
from kdbench.report.figures.canvas import Figure, Styles, add_legend, heat_map, name_axes, short, styles_for
from kdbench.report.study import Study, grouped

Grids = dict[str, list[Cell]]  # by method or case

_SETTING = ("student", "teacher weights", "lr", "epochs", "batch_size", "max_length", "augment")


def _grids(study: Study) -> Iterator[tuple[str, Grids]]:
    """By task. Cells share a grid if what was not swept is alike, and a search's trials have their own."""
    swept = {key.partition(".")[0] for key in study.swept}
    fixed = [key for key in _SETTING if key.split()[0] not in swept]
    cells = [cell for cell in study.cells if cell.entries and cell.role != "teacher"]

    def task_of(cell: Cell) -> str:
        return cell.column.task if "max_train" in swept else study.titles[cell.column]

    for title, own in grouped(cells, task_of).items():
        grids = {}
        for name, namesakes in grouped(own, lambda cell: cell.name).items():
            alike = grouped(namesakes, lambda cell: (cell.role, *map(cell.facts.get, fixed))).values()
            varied = [grid for grid in alike if len(grid) > 1]
            keys = [key for key in fixed if len({grid[0].facts.get(key) for grid in varied}) > 1]
            for grid in varied:
                label = " ".join([name, *(f"{key}={grid[0].facts.get(key)}" for key in keys)])
                grids[label + ", search" * (grid[0].role == "trial" and len(varied) > 1)] = grid
        yield title, grids


def _values(cells: Iterable[Cell], knob: str) -> list[str]:
    values = list(dict.fromkeys(cell.facts[knob] for cell in cells if knob in cell.facts))
    return sorted(values, key=float) if _are_numbers(values) else values


def _are_numbers(values: list[str]) -> bool:
    try:
        return bool(np.isfinite(np.array(values, dtype=float)).all())
    except ValueError:
        return False


def knob_figures(study: Study, styles: Styles) -> Iterator[Figure]:
    by_task = list(_grids(study))
    for knob in study.swept:
        for title, grids in by_task:
            if varied := {name: cells for name, cells in grids.items() if len(_values(cells, knob)) > 1}:
                is_alone = all(len(cells) == len(_values(cells, knob)) for cells in varied.values())
                others = [
                    other
                    for other in study.swept
                    if other != knob and any(len(_values(cells, other)) > 1 for cells in varied.values())
                ]
                caption = f"{title}: score against {knob}, as means over seeds."
                caption += " A line joins the best points at each value." * (not is_alone)
                caption += f" Also varying: {', '.join(others)}." * bool(others)
                yield Figure(
                    f"knob {knob} {title}", caption, partial(_draw_knob, title, knob, varied, styles)
                )


def _draw_knob(title: str, knob: str, grids: Grids, styles: Styles, axes: Axes) -> None:
    values = _values((cell for cells in grids.values() for cell in cells), knob)
    is_numeric = _are_numbers(values)
    styles = styles if styles.keys() >= grids.keys() else styles_for(grids)
    at = {value: float(value) if is_numeric else index for index, value in enumerate(values)}
    for name, cells in grids.items():
        by_value = grouped((cell for cell in cells if knob in cell.facts), lambda cell: cell.facts[knob])
        points = [(at[value], 100 * cell.mean) for value, own in by_value.items() for cell in own]
        axes.plot(*zip(*points, strict=True), ".", color=styles[name]["color"], alpha=0.3)
        best = sorted((at[value], max(100 * cell.mean for cell in own)) for value, own in by_value.items())
        axes.plot(*zip(*best, strict=True), gid=name, linestyle="-" if is_numeric else "", **styles[name])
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
    name_axes(axes, title, knob, f"dev {cells[0].column.metric} × 100")
    add_legend(axes)


def heat_figures(study: Study) -> Iterator[Figure]:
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
                    caption = f"{name} on {title}: dev {cells[0].column.metric} × 100 over {x} and {y}."
                    caption += " Each field has its best point." * (len(best) < len(cells))
                    draw = partial(_draw_heat, f"{name}, {title}", grid, (x, across), (y, up))
                    yield Figure(f"heat {name} {x} {y} {title}", caption, draw)


def _draw_heat(
    title: str, grid: list[list[float]], x: tuple[str, list[str]], y: tuple[str, list[str]], axes: Axes
) -> None:
    heat_map(axes, grid, x[1], y[1], ".1f")
    name_axes(axes, title, x[0], y[0])
