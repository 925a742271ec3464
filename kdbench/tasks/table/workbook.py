"""Excel workbooks: which sheet holds the table, and its cells as they are shown."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from kdbench.errors import UserError
from kdbench.tasks.table.config import Location
from kdbench.tasks.table.files import open_seekable
from kdbench.tasks.table.names import header_rank
from kdbench.tasks.table.sheet import Record, Sheet, below_header, head


def open_workbook(location: Location, wanted: Sequence[str]) -> Sheet:
    """Opens the sheet of an xlsx file that holds the table."""
    with _filled_sheets(location) as sheets:
        title = _choose(sheets, location, wanted)
        name = f"{location.name}, sheet {title!r}" if len(sheets) > 1 else location.name

    def cells() -> Iterator[Record]:
        with _filled_sheets(location) as sheets:
            yield from _rows(sheets[title])

    return below_header(name, cells, wanted, "row")


@contextmanager
def _filled_sheets(location: Location) -> Iterator[dict[str, Any]]:
    from openpyxl import load_workbook

    with (
        open_seekable(location) as file,
        closing(load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        yield {sheet.title: sheet for sheet in book.worksheets if next(iter(sheet.rows), None) is not None}


def _choose(sheets: dict[str, Any], location: Location, wanted: Sequence[str]) -> str:
    """Returns the title of the named sheet, the only visible one, or the only one with the columns."""
    if not sheets:
        raise UserError(f"{location.name} is empty. Give it a header and some rows.")
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    if (name := location.reading.sheet) is not None:
        chosen = [title for title in sheets if title == name]
    elif len(chosen := visible) > 1:
        tops = {title: head(_rows(sheets[title])) for title in visible}
        chosen = [title for title in visible if any(header_rank(row, wanted) > 1 for _, row in tops[title])]
    if len(chosen) != 1:
        example = location.setting("sheet", [*chosen, *sheets][0])
        raise UserError(
            f"{location.name} has the sheets {', '.join(map(repr, sheets))}. Name one, as {example} does."
        )
    return chosen[0]


def _rows(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # some programs record too few rows
    return enumerate(([_value(cell) for cell in row] for row in sheet.rows), 1)


def _value(cell: Any) -> Any:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # as the sheet shows it
    return None if cell.data_type == "e" else cell.value  # such as #N/A
