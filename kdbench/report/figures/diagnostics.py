"""The figures of `kdbench analyze`. Those of one kind and task share their scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kdbench.report.figures.canvas import Figure, add_legend, heat_map, name_axes, short, styles_for
from kdbench.report.results.comparison import grouped
from kdbench.runs.analyses import Analysis, Insides, Matrix

Bars = dict[str, dict[str, float]]  # by row and measure

_MOST_WITH_MAPS = 8  # of a task's runs
_NORMALIZATIONS = {"none": "none", "l2": "L2", "layer": "layer norm", "softmax": "softmax"}


@dataclass(frozen=True)
class Analysed:
    """One run's analysis, with the task and the names that it is shown under."""

    task: str
    row: str
    label: str  # with its seed, if others of its row are analysed too
    found: Analysis


def diagnostic_figures(analysed: list[Analysed]) -> Iterator[Figure]:
    """Yields each task's dot plots of the diagnostics, and its heat maps."""
    for task, runs in grouped(analysed, lambda run: run.task).items():
        opened = {run.label: run.found.insides for run in runs if run.found.insides}
        rates = {run.label: {k: 100 * v for k, v in run.found.restoration.items()} for run in runs}
        yield from _dots("restoration", task, "restoration rate × 100", rates)
        yield from _dots(
            "cka", task, "CKA, mean diagonal", {k: {"CKA": v.mean_diagonal} for k, v in opened.items()}
        )
        similarity = {
            label: insides.intra_class_similarity.get("student", {}) for label, insides in opened.items()
        }
        teachers = {
            f"teacher {run.found.teacher[:8]}": insides.intra_class_similarity["teacher"]
            for run in runs
            if (insides := run.found.insides)
        }
        yield from _dots("intra-class", task, "intra-class cosine similarity", teachers | similarity)
        for kind in ("euclidean", "cosine"):
            differences = {
                label: {name: value for name, value in insides.relation_difference.items() if kind in name}
                for label, insides in opened.items()
            }
            yield from _dots(f"relation {kind}", task, f"relation difference, {kind}", differences)
        yield from _maps(task, dict(list(opened.items())[:_MOST_WITH_MAPS]))


def _dots(name: str, task: str, unit: str, bars: Bars) -> Iterator[Figure]:
    if bars := dict([item for item in bars.items() if item[1]][:20]):
        draw = partial(_draw_dots, task, unit, bars)
        yield Figure(f"{name} {task}", f"{task}: {unit}.", draw, max(2.6, 1.4 + 0.24 * len(bars)))


def _draw_dots(task: str, unit: str, bars: Bars, axes: Axes) -> None:
    styles = styles_for(measure for measures in bars.values() for measure in measures)
    for measure, style in styles.items():
        values = [measures.get(measure, np.nan) for measures in bars.values()]
        axes.plot(values, range(len(bars)), linestyle="", alpha=0.85, gid=measure.replace("_", " "), **style)
    axes.set_yticks(range(len(bars)), list(map(short, bars)))
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.grid(axis="y", alpha=0.3)
    name_axes(axes, task, unit)
    if len(styles) > 1:
        add_legend(axes)


def _maps(task: str, opened: dict[str, Insides]) -> Iterator[Figure]:
    batches, layers = (
        {label: getattr(insides, key) for label, insides in opened.items()}
        for key in ("batch_cka", "layer_cka")
    )
    for label, insides in opened.items():
        caption = (
            f"{label} on {task}: CKA between batches of {insides.batch_size}, at the penultimate layers."
        )
        draw = partial(_draw_cka, batches, label, "student's batch", "teacher's batch", None)
        yield Figure(f"cka batches {task} {label}", caption, draw)
    for label in opened:
        caption = f"{label} on {task}: CKA between layers, on each text's mean token. 0 is the embedding."
        draw = partial(_draw_cka, layers, label, "teacher's layer", "student's layer", ".2f")
        yield Figure(f"cka layers {task} {label}", caption, draw)
    for label, insides in opened.items():
        tokens = " ".join(insides.token_maps["student"].tokens)
        caption = (
            f"{label} on {task}: relations between the last layer's tokens, "
            f"in row {insides.example}: {tokens}"
        )
        yield Figure(
            f"tokens {task} {label}", caption, partial(_draw_tokens, insides), 2.9, (2, len(_NORMALIZATIONS))
        )


def _draw_cka(matrices: dict[str, Matrix], label: str, x: str, y: str, form: str | None, axes: Axes) -> None:
    values, lowest = np.array(matrices[label]), min(np.min(matrix) for matrix in matrices.values())
    up, across = (list(map(str, range(size))) for size in values.shape)
    heat_map(axes, values, across, up, form, vmin=min(lowest, 0.99), vmax=1)
    name_axes(axes, label, x, y)


def _draw_tokens(insides: Insides, grid: Any) -> None:
    for (side, maps), row in zip(insides.token_maps.items(), grid, strict=True):
        for (normalization, title), axes in zip(_NORMALIZATIONS.items(), row, strict=True):
            values = np.array(maps.by_normalization[normalization])
            axes.imshow(values, interpolation="none")
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(f"{values.min():.3g} to {values.max():.3g}", size=6.5)
            axes.set_title(title, size=8)
        row[0].set_ylabel(side)
