"""A point of a sweep: one unresolved config, and the choices that gave it."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from kdbench.sweep.compose.axes import Axis, format_value
from kdbench.sweep.compose.composer import RawConfig

Choice = tuple[Axis, Any]  # an axis at one of its values


@dataclass(frozen=True)
class Point:
    tree: RawConfig  # unresolved; parts of it are shared with other points
    choices: tuple[Choice, ...]
    stands_alone: bool = True  # its choices alone would make its sweep file give just this point

    def overrides(self, left_out: Collection[str] = ()) -> list[str]:
        """What gives this point alone."""
        own = [axis.override(value) for axis, value in self.choices if axis.key not in ("case", *left_out)]
        return own if self.stands_alone else [*own, "sweep.grid=false"]

    @property
    def varied(self) -> dict[str, Any]:
        return {axis.key: value for axis, value in self.choices if len(axis.values) > 1 or axis.key == "case"}


def format_overrides(settings: dict[str, Any]) -> str:
    return shlex.join(f"{key}={format_value(value)}" for key, value in settings.items())
