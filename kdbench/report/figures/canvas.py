"""Draws a figure once, in one style, for every file type."""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import figure, ticker, transforms
from matplotlib.axes import Axes

INK, MUTED, BLUE, ORANGE = "#1c2430", "#6b7280", "#0072b2", "#d55e00"
# Okabe and Ito's colours, which colour-blind readers tell apart, without their yellow.
_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#7f5fc9")
_MARKERS = "osD^vPX*"
_WIDTH = 4.2  # inches
_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "text.color": INK,
    "text.parse_math": False,  # a $ in a user's name stays a $
    "svg.fonttype": "none",
    "svg.hashsalt": "kdbench",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "savefig.dpi": 160,
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # the same runs give the same bytes

Styles = dict[str, dict[str, Any]]


@dataclass
class Figure:
    """A captioned plot, which is drawn only when it is rendered."""

    name: str
    caption: str
    draw: Callable[[Any], None]  # takes the Axes, or an array of them if `grid` has several
    height: float = 3
    grid: tuple[int, int] = (1, 1)

    def rendered(self, *file_types: str) -> dict[str, bytes]:
        """Draws the figure, and returns its bytes in each file type."""
        # The warnings are of glyphs that the font lacks, and of labels too long to fit.
        with mpl.rc_context(mpl.rcParamsDefault | _STYLE), warnings.catch_warnings(action="ignore"):
            canvas = figure.Figure((_WIDTH, self.height))
            self.draw(canvas.subplots(*self.grid))
            for _ in range(2):  # the first pass may change the ticks
                canvas.tight_layout(pad=0.5)
            canvas.set_layout_engine(None)
            files = {file_type: io.BytesIO() for file_type in file_types}
            for file_type, file in files.items():
                canvas.savefig(file, format=file_type, metadata=_UNDATED.get(file_type))
        return {file_type: file.getvalue() for file_type, file in files.items()}


def styles_for(names: Iterable[str]) -> Styles:
    """Returns a colour and a marker for each name.

    It keeps them in all the figures that share these styles.
    """
    colours = zip(dict.fromkeys(names), cycle(_COLOURS))
    return {
        name: {"color": colour, "marker": _MARKERS[(index + index // len(_COLOURS)) % len(_MARKERS)]}
        for index, (name, colour) in enumerate(colours)
    }


def short(text: str, most: int = 34) -> str:
    """Returns `text` as a label of at most `most` characters.

    It is printable, since SVG is XML, and cut in the middle, since labels differ at their ends.
    """
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def name_axes(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    axes.set_title(short(title, 48))
    axes.set(xlabel=short(x, 56), ylabel=short(y, 40))


def add_legend(axes: Axes) -> None:
    """Adds a legend of the lines that have a `gid`, below the axes, where it hides no data."""
    named = [line for line in axes.lines if line.get_gid()]
    labels = [short(str(line.get_gid()), 30) for line in named]
    for line in named:
        line.set_gid(None)
    columns = max(1, min(4, 60 // (max(map(len, labels), default=0) + 6)))
    below = transforms.offset_copy(axes.transAxes, axes.get_figure(root=True), y=-28, units="points")
    position: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.45, 0), "bbox_transform": below}
    axes.legend(named, labels, ncols=columns, columnspacing=1.2, **position)


def use_log_y(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_locator(ticker.NullLocator())


def heat_map(
    axes: Axes, values: Any, x: Sequence[str], y: Sequence[str], form: str | None, **limits: Any
) -> None:
    """Draws `values` [Y, X] as a heat map.

    `form` formats the number in each field. Without it, a colour bar gives the scale.
    """
    values = np.asarray(values, dtype=float)
    image = axes.imshow(values, aspect="auto", interpolation="none", origin="lower", **limits)
    for axis, labels in ((axes.xaxis, x), (axes.yaxis, y)):
        stride = -(-len(labels) // 8) or 1
        axis.set_ticks(range(0, len(labels), stride), [short(label, 10) for label in labels[::stride]])
    if form is None or values.shape[1] > 9 or len(values) > 13:
        axes.figure.colorbar(image, ax=axes)
        return
    shades = np.asarray(image.norm(values))
    for row, column in np.argwhere(np.isfinite(values)):
        colour = "black" if shades[row, column] > 0.6 else "white"
        axes.text(
            column, row, format(values[row, column], form), ha="center", va="center", c=colour, size=7.5
        )
