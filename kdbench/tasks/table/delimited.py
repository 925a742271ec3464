"""CSV and TSV files: their delimiter, their quotes and their rows."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kdbench.errors import UserError
from kdbench.tasks.table.config import MAX_ROW_LENGTH, Location
from kdbench.tasks.table.files import ending, lines
from kdbench.tasks.table.names import header_rank
from kdbench.tasks.table.sheet import Record, Sheet, below_header, find_header, head, too_long

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # a file of one column, whose commas are text


class _BadQuotesError(UserError):
    pass


def open_delimited(location: Location, wanted: Sequence[str]) -> Sheet:
    """Opens a CSV or TSV file, and works out its delimiter and quoting unless they are given."""
    given, quotes = location.reading.delimiter, location.reading.quotes
    delimiter = given.replace("tab", "\t") if given else _find_delimiter(location, wanted)
    if quotes is None:
        is_tsv = delimiter == "\t" or (delimiter == _NO_DELIMITER and ending(location) == ".tsv")
        quotes = not is_tsv or _tsv_has_quoting(location)
    sheet = below_header(location.name, partial(_rows, location, delimiter, quotes), wanted, "line")
    return replace(sheet, delimiter=delimiter)


def _rows(location: Location, delimiter: str, quotes: bool, strict: bool = True) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_LENGTH))
    reader = csv.reader(
        lines(location),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=quotes and delimiter in ",;",
        strict=strict,  # else a stray quote would swallow rows
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise _BadQuotesError(str(too_long(f"{location.name}, line {start}"))) from error
        raise _BadQuotesError(
            f"{location.name}, line {start}: a quoted cell is not closed at its end ({error}). Double the "
            f"quotes inside it, or set {location.option('quotes')}=false if quotes are plain text here."
        ) from error


def _find_delimiter(location: Location, wanted: Sequence[str]) -> str:
    """Returns the delimiter that gives a known header, and then rows as wide as that header."""

    def fit(delimiter: str, quotes: bool) -> tuple[int, float, int, int]:
        try:
            rows = head(_rows(location, delimiter, quotes, strict=False))
        except _BadQuotesError:
            return 0, 0, 0, 0
        number, header = find_header(rows, wanted) if rows else (0, [])
        widths = [len(cells) == len(header) for line, cells in rows if line >= number]
        # A file of one column has no rows that agree, and is the choice when few do.
        agreement = (
            0.6 if delimiter == _NO_DELIMITER else (len(header) > 1) * sum(widths) / (len(widths) or 1)
        )
        # One obvious name is too little where rows disagree: the delimiter may be a comma in a text.
        rank = header_rank(header, wanted)
        return rank * (rank > 1 or len(header) == 1 or agreement > 0.6), agreement, -number, len(header)

    candidates = _NO_DELIMITER + _DELIMITERS
    return max(candidates, key=lambda delimiter: max(fit(delimiter, True), fit(delimiter, False)))


def _tsv_has_quoting(location: Location) -> bool:
    """Whether a TSV file quotes its cells as CSV does.

    Spreadsheets do so. Many data sets, GLUE among them, never do.
    """
    doubtful = None
    try:
        for number, cells in _rows(location, "\t", quotes=True):
            if doubtful is None and any("\t" in cell and "\n" in cell for cell in cells):
                doubtful = number
    except _BadQuotesError:
        return False
    if doubtful is not None:
        option = location.option("quotes")
        raise UserError(
            f"{location.name}, line {doubtful}: a quote opens here and closes on a later line. Set "
            f"{option}=true if that is one cell, or {option}=false if quotes are plain text."
        )
    return True
