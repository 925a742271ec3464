"""Overrides, from the command line or a sweep file, as axes: a key with the values that it takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from kdbench.errors import UserError, first_line
from kdbench.sweep.library import Library

MAX_POINTS = 200_000


@dataclass(frozen=True)
class Axis:
    key: str
    values: tuple[Any, ...]
    is_group: bool
    prefix: str = ""  # Hydra's + or ++
    file: str | None = None  # the sweep file that gave it; None for the command line
    members: "tuple[Axis, ...]" = ()  # of tied keys, whose values then come in tuples

    @property
    def root(self) -> str:
        return self.key.partition(".")[0]

    def override(self, value: Any) -> str:
        return f"{self.prefix}{self.key}={spell(value)}"

    def __str__(self) -> str:
        """As the user wrote it, for messages."""
        values = ",".join(map(spell, self.values[:5])) + (",..." if len(self.values) > 5 else "")
        return (f"{self.file}: " if self.file else "") + f"{self.prefix}{self.key}={values}"


def too_many_points() -> UserError:
    return UserError(f"the sweep has more than {MAX_POINTS:,} points. Shorten an axis, or split the sweep.")


def is_for_hydra(override: str) -> bool:
    return override.lstrip("+~").startswith(("hydra.", "hydra/"))


def command_line_axes(overrides: Sequence[str], library: Library) -> list[Axis]:
    """If a key is given twice the later one counts, as in Hydra."""
    axes = (_parse(override, library) for override in overrides if not is_for_hydra(override))
    return list({axis.key: axis for axis in axes}.values())


def file_axis(key: str, values: Any, file: str, library: Library) -> Axis:
    """`values` is a list, or anything that the command line takes, such as range(5)."""
    try:
        if not isinstance(values, list):
            axis = _parse(f"{key}={values if isinstance(values, str) else spell(values)}", library)
        else:
            axis = _checked(replace(_parse_key(key, library), values=tuple(values)), library)
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    return replace(axis, file=file)


def spell(value: Any) -> str:
    """A value in the grammar of overrides."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{spell(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return "null" if value is None else repr(value).lower()
    is_plain = re.fullmatch(r"(\.*/|[A-Za-z_])[\w./-]*", value, re.ASCII)
    if is_plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return QuotedString(value, Quote.double).with_quotes()


def _parse(text: str, library: Library) -> Axis:
    override = _grammar(text)
    if override.is_delete():
        if re.fullmatch(r"terms\.\w+", override.key_or_group):
            return Axis(f"{override.key_or_group}.enabled", (False,), is_group=False)
        raise UserError(
            f"{text}: only a term can be removed, as in ~terms.soft. Give the key a value instead."
        )
    axis = _axis_of(override, library)
    if override.is_interval_sweep():
        raise UserError(f"{text}: a grid needs its values. List them, or use range().")
    if isinstance(span := override.value(), RangeSweep):
        if not span.step:
            raise UserError(f"{text}: a range cannot step by 0. Give it another step.")
        if ((span.stop or 0) - (span.start or 0)) / span.step > MAX_POINTS:
            raise too_many_points()
    if isinstance(glob := override.value(), Glob):
        values: list[Any] = glob.filter(library.options(override.key_or_group))
    elif override.is_sweep_override():
        values = [Override._convert_value(value) for value in override.sweep_iterator()]
    else:
        values = [override.value()]
    return _checked(replace(axis, values=tuple(values)), library)


def _parse_key(key: str, library: Library) -> Axis:
    return _axis_of(_grammar(f"{key}=null"), library)


def _axis_of(override: Override, library: Library) -> Axis:
    prefix = "++" if override.is_force_add() else "+" if override.is_add() else ""
    key = override.get_key_element().removeprefix(prefix)
    return Axis(key, (), library.is_group(override.key_or_group), prefix)


@lru_cache(maxsize=256)  # Hydra takes milliseconds for one, and a launch reads each several times
def _grammar(text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        raise UserError(
            f"cannot read {text!r} ({first_line(error)}). Write key=value with no space around = or a comma, "
            """and quote a value that has special characters: 'key="my (2).tsv"'."""
        ) from error


def _checked(axis: Axis, library: Library) -> Axis:
    if not axis.values:
        raise UserError(f"{axis.key} has no values to try. Give it at least one.")
    for option in axis.values if axis.is_group else ():
        if option is not None or axis.key not in ("sweep", "preset"):
            library.check_option(
                axis.key.partition("@")[0], option if isinstance(option, str) else spell(option)
            )
    return axis
