"""Writes a table in the format that its file's ending names, a batch of rows at a time."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, cast

from kdbench.errors import UserError
from kdbench.escaping import for_spreadsheet
from kdbench.files import atomic
from kdbench.streams import discard_buffered, strict_stdout
from kdbench.tasks.table.sheet import as_text

Batches = Iterable[list[Sequence[Any]]]
Header = dict[str, Any]  # each column's type: float, one of Arrow's, or str for whatever the input held

_MOST_SHEET_ROWS, _LONGEST_SHEET_CELL = 1_048_575, 32_767  # Excel's limits
_ROW_GROUP_BYTES = 8 << 20  # Parquet's writer keeps a record of each row group until the end


def check_output(path: Path) -> None:
    """Raises UserError unless `path` can name a file in a known format."""
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UserError(f"--out: cannot write {path}. Name a file that ends in {', '.join(_WRITERS)}.")


def write_table(path: Path | None, header: Header, batches: Batches, for_excel: bool = False) -> None:
    """Writes the rows to `path`, or without one as CSV to the standard output.

    `for_excel` adds the byte-order mark that Excel needs to read UTF-8.
    """
    if path is None:
        _print_table(header, batches)
        return
    writers = _WRITERS | (_WRITERS_FOR_EXCEL if for_excel else {})
    try:
        with atomic(path) as temporary:
            writers[path.suffix.lower()](temporary, header, batches)
    except OSError as error:
        raise UserError(f"--out: cannot write {path} ({error.strerror}). Name another file.") from error


def _print_table(header: Header, batches: Batches) -> None:
    stdout = cast(TextIOWrapper, strict_stdout())
    try:
        stdout.reconfigure(encoding="utf-8", newline="")  # whatever the locale
        _delimited(stdout, ",", header, batches)
        stdout.flush()
    except OSError as error:
        discard_buffered(stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise UserError(
            f"cannot write all rows to the standard output ({error.strerror}). Name a file with --out."
        ) from error


def _rows(header: Header, batches: Batches) -> Iterator[Sequence[Any]]:
    return chain([list(header)], chain.from_iterable(batches))


def _delimited(file: TextIO, delimiter: str, header: Header, batches: Batches) -> None:
    rows = ([for_spreadsheet(_text(cell)) for cell in row] for row in _rows(header, batches))
    csv.writer(file, delimiter=delimiter).writerows(rows)


def _write_delimited(delimiter: str, encoding: str = "utf-8") -> Callable[[Path, Header, Batches], None]:
    def write(path: Path, header: Header, batches: Batches) -> None:
        with path.open("w", encoding=encoding, newline="") as file:
            _delimited(file, delimiter, header, batches)

    return write


def _write_json_lines(path: Path, header: Header, batches: Batches) -> None:
    with path.open("w", encoding="utf-8") as file:
        for row in chain.from_iterable(batches):
            cells = (None if cell != cell else cell for cell in row)  # JSON has no NaN
            file.write(
                json.dumps(dict(zip(header, cells, strict=True)), ensure_ascii=False, default=str) + "\n"
            )


def _write_parquet(path: Path, header: Header, batches: Batches) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema(
        {name: {float: pa.float64(), str: pa.string()}.get(kind, kind) for name, kind in header.items()}
    )
    with parquet.ParquetWriter(path, schema) as writer:
        group, size = [], 0
        for batch in batches:
            columns = [
                [cell if kind is not str or cell is None else _text(cell) for cell in column]
                for column, kind in zip(zip(*batch, strict=True), header.values(), strict=True)
            ]
            group.append(pa.record_batch(columns, schema=schema))
            if (size := size + group[-1].nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _write_workbook(path: Path, header: Header, batches: Batches) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", _text(value)))
        made.data_type = "s"  # never a formula
        return made

    try:
        for number, row in enumerate(_rows(header, batches)):
            if number > _MOST_SHEET_ROWS or any(len(_text(value)) > _LONGEST_SHEET_CELL for value in row):
                raise UserError(
                    f"--out: row {number} is past what an Excel sheet holds. Write .csv or .parquet."
                )
            sheet.append(list(map(cell, row)))
    finally:
        book.save(path)


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else as_text(cell)


_WRITERS: dict[str, Callable[[Path, Header, Batches], None]] = {
    ".csv": _write_delimited(","),
    ".tsv": _write_delimited("\t"),
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
_WRITERS_FOR_EXCEL = {".csv": _write_delimited(",", "utf-8-sig"), ".tsv": _write_delimited("\t", "utf-8-sig")}
