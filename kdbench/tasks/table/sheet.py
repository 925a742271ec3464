"""The one form that every table takes, whatever its format."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import median_low
from typing import Any

from kdbench.errors import UserError
from kdbench.tasks.table.config import MAX_ROW_LENGTH
from kdbench.tasks.table.names import header_rank

Record = tuple[int, Sequence[Any]]  # the number of the line or row in its file, and its cells

HEAD = 50  # the rows from which a layout is worked out
_LAST_HEADER_ROW = 20


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    cells: Callable[[], Iterable[Record]]  # every row, those down to the header too
    header_at: int = 0  # 0 where the names are not a row
    unit: str = "row"
    classes: dict[str, list[str]] = field(default_factory=dict)  # of the columns that declare theirs

    def records(self) -> Iterator[Record]:
        """The rows below the header that are not empty, each with one cell a column."""
        width = len(self.header)
        for number, cells in self.cells():
            if number <= self.header_at or not (filled := list(map(as_text, cells))) or not any(filled):
                continue
            if sum(map(len, filled)) > MAX_ROW_LENGTH:
                raise too_long(self.at(number))
            if any(filled[width:]):
                raise UserError(
                    f"{self.at(number)} has {len(cells)} cells, but the header has {width}. "
                    "Put quotes around a text that holds the delimiter."
                )
            yield number, cells if len(cells) == width else [*cells[:width], *[None] * (width - len(cells))]

    def at(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def below_header(name: str, cells: Callable[[], Iterable[Record]], wanted: Sequence[str], unit: str) -> Sheet:
    """A sheet whose header is one of its first rows."""
    rows = head(cells())
    if not rows:
        raise UserError(f"{name} is empty. Give it a header and some rows.")
    number, header = find_header(rows, wanted)
    width = max(len(header), *(len(row) for _, row in rows)) if unit == "row" else len(header)
    return Sheet(name, [*header, *[""] * (width - len(header))], cells, number, unit)


def head(records: Iterable[Record]) -> list[tuple[int, list[str]]]:
    rows = ((number, list(map(as_text, cells))) for number, cells in records)
    return list(islice(((number, cells) for number, cells in rows if any(cells)), HEAD))


def find_header(rows: list[tuple[int, list[str]]], wanted: Sequence[str]) -> tuple[int, list[str]]:
    """The first row with known names, or else the first that is as full as most: a title is not."""
    usual = median_low(sum(map(bool, cells)) for _, cells in rows)

    def likelihood(row: tuple[int, list[str]]) -> tuple[bool, int]:
        rank = header_rank(row[1], wanted)
        return rank == 2 or sum(map(bool, row[1])) >= usual or (rank == 1 and row is rows[0]), rank

    return max(rows[:_LAST_HEADER_ROW], key=likelihood)


def as_text(cell: Any) -> str:
    """A cell as a CSV file would hold it, without outer spaces. Only an empty cell is missing."""
    if isinstance(cell, str):
        return cell.strip().replace("\r\n", "\n").replace("\r", "\n")
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return (
        json.dumps(cell, ensure_ascii=False, default=str)
        if isinstance(cell, bool | list | dict)
        else str(cell)
    )


def too_long(place: str) -> UserError:
    return UserError(
        f"{place} is longer than the limit of {MAX_ROW_LENGTH:,} characters a row. "
        "Shorten it, or look for a quote that is never closed."
    )
