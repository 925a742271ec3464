"""The columns of a table that hold a teacher's probabilities, logits or scores."""

import math
import re
from collections.abc import Sequence
from typing import Any

from kdbench.errors import UserError
from kdbench.escaping import override
from kdbench.tasks.table.columns import listed_columns, position
from kdbench.tasks.table.config import DecimalMark, TableTeacherKeys, TeacherColumns
from kdbench.tasks.table.labels import parse_score
from kdbench.tasks.table.names import plain
from kdbench.tasks.table.sheet import Sheet, as_text

_PREFIX = re.compile(r"(probability|prob|p|logit|logprob)[_ :.-](?=.)", re.IGNORECASE)
_LEAST_PROBABILITY = 1e-6  # so that a 0 has a logit
_ROUNDING = 0.05  # of a row's probabilities, from a sum of 1


def find_teacher_columns(sheet: Sheet, keys: TableTeacherKeys, decimal: DecimalMark | None) -> TeacherColumns:
    """Returns the columns that `teacher.columns` names, or else those named like `probability_CLASS`."""
    by_name = {plain(name): name for name in sheet.header}
    for name in keys.columns or ():
        if plain(name) not in by_name:
            raise UserError(f"teacher.columns: {sheet.name} has no column {name!r}. {listed_columns(sheet)}")
    names = [name if name in sheet.header else by_name[plain(name)] for name in keys.columns or ()]
    names = names or [name for name in sheet.header if _PREFIX.match(name)]
    prefixes = {found[1].lower() if (found := _PREFIX.match(name)) else "" for name in names}
    if not names or (len(prefixes) > 1 and not keys.columns):
        raise UserError(
            f"teacher=table: cannot tell which columns of {sheet.name} are the teacher's. Name one for each "
            f"class, or one with a score, as {override('teacher.columns', ['bad', 'good'])} does. "
            f"{listed_columns(sheet)}"
        )
    if len(set(names)) < len(names):
        raise UserError("teacher.columns names a column twice. Name each one once.")
    values = "logits" if keys.values == "auto" and prefixes <= {"logit", "logprob"} else keys.values
    return TeacherColumns(names=tuple(names), values=values, decimal=decimal)


def named_classes(columns: TeacherColumns, given: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Returns the class of each column, or None for one column of scores. `given` is `teacher.labels`.

    A single column with classes is the probability or the log-odds of the second that it returns.
    """
    if given and len(given) != max(2, len(columns.names)):
        raise UserError(
            f"teacher.labels names {len(given)} classes, but the teacher's columns are "
            f"{', '.join(columns.names[:10])}. Name one class for each, in that order."
        )
    found = tuple(_PREFIX.sub("", name, 1) if _PREFIX.match(name) else name for name in columns.names)
    if len(found) == 1:
        return given or ((f"not {found[0]}", found[0]) if found != columns.names else None)
    return given or found


class TeacherCells:
    """Reads one sheet's rows as the teacher's logits, in the order of `columns.names`."""

    def __init__(self, sheet: Sheet, columns: TeacherColumns, has_classes: bool) -> None:
        self._sheet, self._columns, self._has_classes = sheet, columns, has_classes
        self._positions = [position(sheet, name) for name in columns.names]

    def logits(self, number: int, cells: Sequence[Any]) -> list[float]:
        pairs = zip(self._columns.names, self._positions, strict=True)
        values = [self._number(number, name, as_text(cells[index])) for name, index in pairs]
        if not self._has_classes:
            return values
        if len(values) == 1:
            (value,) = values
            values = [-value / 2, value / 2] if self._columns.values == "logits" else [1 - value, value]
            values = values[::-1] if self._columns.is_first_class else values
        if self._columns.values == "logits":
            return values
        total, is_declared = sum(values), self._columns.values == "probabilities"
        if min(values) < 0 or total <= 0 or not (is_declared or abs(total - 1) <= _ROUNDING):
            raise UserError(
                f"{self._sheet.at(number)}: the teacher's values are not probabilities that add up to 1. Set "
                "teacher.values=logits if they are logits, or teacher.values=probabilities to scale counts, "
                "percentages or a part of the probabilities up to 1."
            )
        return [math.log(max(value / total, _LEAST_PROBABILITY)) for value in values]

    def _number(self, number: int, name: str, cell: str) -> float:
        marks: tuple[DecimalMark, ...] = (self._columns.decimal,) if self._columns.decimal else (".", ",")
        readings = [score for mark in marks if (score := parse_score(cell, mark)) is not None]
        if not readings:
            raise UserError(
                f"{self._sheet.at(number)}: the teacher's column {name!r} has {cell[:40]!r}, which is not a "
                "number. Fill that cell, or remove the row."
            )
        if len(set(readings)) == 1 or (self._sheet.delimiter != ";" and "." in cell):
            return readings[0]
        if self._has_classes:  # neither a probability nor a logit has thousands
            return min(readings, key=abs)
        raise UserError(
            f"{self._sheet.at(number)}: the mark in {cell!r} may set off decimals or thousands. Name the "
            f"decimal mark with {override('task.decimal', ',')} or {override('task.decimal', '.')} (a point)."
        )
