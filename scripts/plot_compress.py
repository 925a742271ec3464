"""Draws docs/figures/compress.svg from the measurements in docs/results/compress.csv.

python scripts/plot_compress.py
"""

import csv
from pathlib import Path

from matplotlib.axes import Axes

from kdbench.report.figures.canvas import BLUE, MUTED, ORANGE, Figure, name_axes

DOCS = Path(__file__).parents[1] / "docs"


def draw(axes: Axes) -> None:
    with (DOCS / "results/compress.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    axes.axhline(float(rows[0]["accuracy"]), color=MUTED, linestyle="--", linewidth=0.8)
    for row in rows:
        name, point = row["model"], (float(row["speedup"]), float(row["accuracy"]))
        axes.plot(*point, "o", color=MUTED if row is rows[0] else BLUE if "compress" in name else ORANGE)
        is_left = "all texts" in name  # clear of its neighbour's label
        offset = (-6, -7) if is_left else (0, 13 if point[1] > 90 else -11)
        side = "right" if is_left else "center"
        axes.annotate(name, point, offset, textcoords="offset points", ha=side, va="center", size=7.5)
    axes.set(xlim=(0, 16), ylim=(77, 93))
    name_axes(axes, "DistilBERT on SST-2, without labels", "times as fast, in batches of 32", "dev accuracy")


if __name__ == "__main__":
    (DOCS / "figures/compress.svg").write_bytes(Figure("compress", "", draw).rendered("svg")["svg"])
