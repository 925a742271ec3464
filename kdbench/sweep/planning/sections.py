"""Checks that the sections which name a user's code share, and that of a weight's schedule."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kdbench.errors import UserError, first_line
from kdbench.schema import TARGET
from kdbench.sweep.compose.points import Point
from kdbench.terms.plugins import checked_options
from kdbench.terms.weight_schedules import schedule_function, weight_schedule

_TRIED_POINTS = 1000  # of a weight's schedule


@contextmanager
def about(key: str) -> Iterator[None]:
    """Turns any error into a `UserError` that begins with the config key."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{key}: {error}") from error
    except Exception as error:  # a user's class may refuse in any way
        raise UserError(f"{key}: {first_line(error)}") from error


def planned_weight_schedule(plugin: Mapping[str, Any]) -> dict[str, Any]:
    """Tries the schedule out, and returns its section without the options at their defaults."""
    factor = weight_schedule(plugin)
    if not sum(factor(step / _TRIED_POINTS) for step in range(_TRIED_POINTS)):
        raise UserError("it is 0 throughout. Change it, or set the weight to 0.")
    options = checked_options(schedule_function(plugin[TARGET]), plugin, leading=1)
    return {key: value for key, value in plugin.items() if key == TARGET or key in options}


def require_section(key: str, value: object, point: Point) -> None:
    """Raises `UserError` if a name has replaced a section, and with it options that the point gives."""
    for axis, _ in point.choices if isinstance(value, str) else ():
        if axis.key.startswith(f"{key}.") and axis.file is None:
            raise UserError(f"{axis.key} would be lost, since {key} is a name. Set {key}.{TARGET} instead.")
