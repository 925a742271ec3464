"""Expands overrides and sweep files into points: one unresolved config each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from kdbench.errors import UserError, did_you_mean
from kdbench.sweep import knobs
from kdbench.sweep.axes import MAX_POINTS, Axis, command_line_axes, file_axis
from kdbench.sweep.library import Library, Tree

Choice = tuple[Axis, Any]  # an axis at one of its values


@dataclass(frozen=True)
class Point:
    tree: Tree  # unresolved; parts of it are shared with other points
    choices: tuple[Choice, ...]

    @property
    def overrides(self) -> list[str]:
        """What gives this point alone."""
        return [axis.override(value) for axis, value in self.choices]

    @property
    def varied(self) -> dict[str, Any]:
        return {axis.key: value for axis, value in self.choices if len(axis.values) > 1}


def expand(overrides: Sequence[str], library: Library) -> list[Point]:
    axes = command_line_axes(overrides, library)
    files = [axis for axis in axes if axis.key in ("sweep", "preset")]
    expansion = _Expansion(library)
    for chosen in _combinations(files):
        expansion.add(chosen, [axis for axis in axes if axis not in files])
    expansion.check()
    return expansion.points


@dataclass
class _Expansion:
    library: Library
    points: list[Point] = field(default_factory=list)
    methods: dict[str, None] = field(default_factory=dict)
    knobs: set[str] = field(default_factory=set)
    used: dict[tuple[str | None, str], Axis | None] = field(default_factory=dict)  # None once it has applied
    meanings: dict[tuple[str | None, str], dict[str, str]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, files: tuple[Choice, ...], given: list[Axis]) -> None:
        """Adds the grid of one sweep file and preset. Later wins: sweep file, preset, command line."""
        names = {axis.key: name for axis, name in files}
        sweep, preset = (
            self.library.read(f"{key}/{names[key]}") if names.get(key) else {} for key in ("sweep", "preset")
        )
        swept = _sweep_axes(sweep, f"sweeps/{names.get('sweep')}.yaml", self.library)
        merged = {axis.key: axis for axis in swept if not _sets(preset, axis)} | {
            axis.key: axis for axis in given
        }
        axes = list(merged.values())
        for groups in _combinations([axis for axis in axes if axis.is_group]):
            chosen = (*files, *groups)
            tree, options = self.library.tree(
                [axis.override(name) for axis, name in chosen if name is not None]
            )
            self._add_method(
                tree,
                options["method"],
                chosen,
                [axis for axis in axes if not axis.is_group],
                {*sweep, *preset},
            )

    def _add_method(
        self, tree: Tree, method: str, groups: tuple[Choice, ...], axes: list[Axis], set_in_files: set[str]
    ) -> None:
        self.library.read(f"method/{method}")  # refuses a file without its header
        own = knobs.knobs_in(tree, axes)
        applied = knobs.applicable(axes, tree, own)
        self.methods[method] = None
        self.knobs |= own
        for axis in axes:
            if axis in applied:
                self.used[axis.file, axis.key] = None
            else:
                self.used.setdefault((axis.file, axis.key), axis)
        sweep = next((name for axis, name in groups if axis.key == "sweep"), None)
        for knob, meaning in (tree.get("method") or {}).get("meaning", {}).items():
            if knob in set_in_files or any(axis.root == knob for axis in applied):
                self.meanings[sweep, knob][method] = meaning

        for key in tree.keys() - own - knobs.FRAMEWORK_KEYS:
            if not knobs.owners_of(key, self.library):
                files = " ".join(axis.override(name) for axis, name in groups)
                hint = knobs.suggestion(key, own, self.library)
                raise UserError(f"{files}: a file sets {key}, but there is no such key.{hint}")
        base = {
            key: value for key, value in tree.items() if key in own or key in knobs.FRAMEWORK_KEYS - {"sweep"}
        }
        base = _with(base, ["method", "name"], method)
        for values in _combinations(applied, room=MAX_POINTS - len(self.points)):
            point = base
            for axis, value in values:
                point = _with(point, axis.key.split("."), value)
            self.points.append(Point(point, (*groups, *values)))

    def check(self) -> None:
        for axis in filter(None, self.used.values()):
            knobs.refuse_unused(axis, self.methods, self.knobs, self.library)
        for (_, knob), meanings in self.meanings.items():
            knobs.refuse_mixed_meanings(knob, meanings)


def _combinations(axes: list[Axis], room: int = MAX_POINTS) -> Iterator[tuple[Choice, ...]]:
    if prod(len(axis.values) for axis in axes) > room:
        raise UserError(
            f"the sweep has more than {MAX_POINTS:,} points. Shorten an axis, or split the sweep."
        )
    return product(*([(axis, value) for value in axis.values] for axis in axes))


def _sweep_axes(entries: Tree, file: str, library: Library) -> list[Axis]:
    section = entries.get("sweep") or {}
    if not isinstance(section, dict) or not isinstance(section.get("axes") or {}, dict):
        raise UserError(f"{file}: sweep.axes should give each key its values, as in `lr: [2e-5, 5e-5]`.")
    for key in section.keys() - {"axes"}:
        raise UserError(f"{file}: there is no key sweep.{key}.{did_you_mean(key, ['axes'])}")
    return [file_axis(key, values, file, library) for key, values in (section.get("axes") or {}).items()]


def _sets(entries: Tree, axis: Axis) -> bool:
    node: Any = entries
    for part in axis.key.split("."):
        if not isinstance(node, dict) or part not in node:
            return False
        node = node[part]
    return not (axis.is_group and isinstance(node, dict))


def _with(node: Any, path: list[str], value: Any) -> Any:
    """A copy of `node` with `value` at `path`. Only the path is copied, and a dict merges into a dict."""
    if path:
        inner = node if isinstance(node, dict) else {}
        return inner | {path[0]: _with(inner.get(path[0]), path[1:], value)}
    if isinstance(node, dict) and isinstance(value, dict):
        return node | {key: _with(node.get(key), [], item) for key, item in value.items()}
    return value
