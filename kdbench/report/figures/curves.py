"""Training curves, by term."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from statistics import fmean

from matplotlib.axes import Axes

from kdbench.report.figures.canvas import Figure, Styles, add_legend, name_axes, styles_for, use_log_y
from kdbench.report.results.comparison import Comparison, grouped
from kdbench.report.results.seed_groups import SeedGroup
from kdbench.schema import HOLDOUT

Line = list[tuple[float, float]]  # epochs and values

_MOST_ROWS = 8
_MOST_POINTS = 200
_MOST_LOGGED = 12


def curve_figures(comparison: Comparison, styles: Styles) -> Iterator[Figure]:
    """Yields each task's training curves.

    A term that several rows have gets a panel. The terms that only one has share one. What a term or
    a callback logs has a scale of its own, and so a panel of its own.
    """
    for table in comparison.tables:
        students = (group for group in table.groups if group.is_result)
        for column, groups in grouped(students, lambda group: group.column).items():
            title, chosen = table.columns[column], _leading(groups)
            is_named = all(group.label == group.display for group in chosen)
            line_styles = styles if is_named else styles_for(group.label for group in chosen)
            curves = {group.label: mean_curves(group) for group in chosen}
            keys = [key for by_key in curves.values() for key in by_key]
            users = Counter(key for key in keys if key.startswith("terms/") and not _is_logged(key))
            logged = list(dict.fromkeys(filter(_is_logged, keys)))[:_MOST_LOGGED]
            cut = f" {len(chosen)} of {len(groups)} rows: each method's best first." * (
                len(chosen) < len(groups)
            )
            for key in (
                f"dev/{column.metric}",
                f"{HOLDOUT}/{column.metric}",
                *(key for key, count in users.items() if count > 1),
                *logged,
            ):
                if lines := {label: by_key[key] for label, by_key in curves.items() if key in by_key}:
                    kind, _, name = key.partition("/")
                    noun = "the logged value" if key in logged else "the term" if kind == "terms" else kind
                    what = f"{noun} {comparison.names(name)}"
                    shown = f"{'logged' if key in logged else kind}/{comparison.names(name)}"
                    caption = f"{title}: {what} in training, as means over seeds.{cut}"
                    yield Figure(
                        f"curve {title} {key}", caption, partial(_draw, title, shown, lines, line_styles)
                    )
            for label, by_key in curves.items():
                if lines := {key.removeprefix("terms/"): by_key[key] for key in by_key if users[key] == 1}:
                    draw = partial(_draw, f"{label}, {title}", "terms/value", lines, styles_for(lines))
                    yield Figure(f"curve {title} {label}", f"{title}: the terms that only {label} has.", draw)


def _is_logged(key: str) -> bool:
    """Whether it is a value that a term or a callback has logged, as `terms/NAME/KEY`."""
    return key.startswith(("terms/", "callbacks/")) and key.count("/") == 2


def _leading(groups: list[SeedGroup]) -> list[SeedGroup]:
    """Returns the groups to draw, taking each method's best first."""
    ranked = grouped(sorted(groups, key=lambda group: -group.mean), lambda group: group.name)
    turns = {group: turn for namesakes in ranked.values() for turn, group in enumerate(namesakes)}
    chosen = set(sorted(groups, key=lambda group: (turns[group], -group.mean))[:_MOST_ROWS])
    return [group for group in groups if group in chosen]


def mean_curves(group: SeedGroup) -> dict[str, Line]:
    """Returns each logged metric's curve, as means over the group's seeds."""
    values: dict[str, dict[float, list[float]]] = {}
    for record in group.entries:
        for logged in record.curve():
            for key, value in logged.items():
                values.setdefault(key, {}).setdefault(logged["epoch"], []).append(value)
    return {
        key: sorted((epoch, fmean(by_seed)) for epoch, by_seed in line.items())
        for key, line in values.items()
    }


def _thinned(line: Line) -> Line:
    """Returns means over stretches of the line, so that a long run's figure stays small."""
    stride = -(-len(line) // _MOST_POINTS)
    stretches = (line[start : start + stride] for start in range(0, len(line), stride))
    return [(stretch[-1][0], fmean(value for _, value in stretch)) for stretch in stretches]


def _draw(title: str, key: str, lines: dict[str, Line], styles: Styles, axes: Axes) -> None:
    kind, _, name = key.partition("/")
    is_term, is_score = kind == "terms", kind not in ("terms", "logged")
    for label, line in lines.items():
        epochs, values = zip(*_thinned(line), strict=True)
        heights = [100 * value if is_score else value for value in values]
        axes.plot(epochs, heights, gid=label, markevery=-(-len(epochs) // 4), markersize=3.5, **styles[label])
    positive = [value for line in lines.values() for _, value in line if value > 0]
    if is_term and positive and max(positive) > 30 * min(positive):
        use_log_y(axes)
    unit = f"{kind} {name} × 100" if is_score else f"{name}, unweighted" if is_term else name
    name_axes(axes, title, "epoch", unit)
    add_legend(axes)
