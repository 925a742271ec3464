"""The points of a sweep, and the overrides that name them."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from kdbench.sweep.compose.axes import Axis, format_value
from kdbench.sweep.compose.composer import RawConfig

Choice = tuple[Axis, Any]  # an axis at one of its values


@dataclass(frozen=True)
class Point:
    """One unresolved config of a sweep, and the choices that gave it."""

    tree: RawConfig  # unresolved; parts of it are shared with other points
    choices: tuple[Choice, ...]
    stands_alone: bool = True  # its choices alone would make its sweep file give just this point

    def overrides(self, left_out: Collection[str] = ()) -> list[str]:
        """Returns the overrides that give this point alone."""
        words = [axis.override(value) for axis, value in self.choices if axis.key not in ("case", *left_out)]
        return words if self.stands_alone else [*words, "sweep.grid=false"]

    @property
    def varied(self) -> dict[str, Any]:
        """Its case, and its value on each axis that has several."""
        return {axis.key: value for axis, value in self.choices if len(axis.values) > 1 or axis.key == "case"}


def format_overrides(settings: dict[str, Any]) -> str:
    """Returns the settings as `key=value` words, quoted for a shell."""
    return shlex.join(f"{key}={format_value(value)}" for key, value in settings.items())
