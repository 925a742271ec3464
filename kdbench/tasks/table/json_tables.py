"""Tables in JSON: an object on each line, an array of rows, or one object that holds the table."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from kdbench.errors import UserError
from kdbench.tasks.table.config import MAX_ROW_LENGTH, Location
from kdbench.tasks.table.files import ending, lines, open_text
from kdbench.tasks.table.names import header_rank
from kdbench.tasks.table.sheet import Sheet, below_header, too_long

Values = Iterable[tuple[int, Any]]  # each with the number of its line or item

_LONGEST_OBJECT = 50 * MAX_ROW_LENGTH  # characters of an object that holds a table, and so is read whole
_SPACE = re.compile(r"[\s\ufeff]*")
_HALF_A_PAIR = re.compile(r"\\ud", re.IGNORECASE)
_DECODER = json.JSONDecoder()


def open_json(location: Location, wanted: Sequence[str]) -> Sheet:
    """Opens a JSON or JSON Lines file, and works out its layout from its start."""
    start = _start(location, MAX_ROW_LENGTH + 3)
    first_line = re.split("[\r\n]", start, maxsplit=1)[0].strip()
    if start.startswith("["):
        return _sheet(location, partial(_items, location, is_array=True), wanted, "item")
    may_be_one_object = ending(location) == ".json" or first_line == "{"
    if start.startswith("{") and may_be_one_object:
        if (rows := _rows_of_one_object(location, start, wanted)) is not None:
            return _sheet(location, lambda: enumerate(rows, 1), wanted, "item")
        if not first_line.endswith("}"):  # indented, as jq prints them
            return _sheet(location, partial(_items, location, is_array=False), wanted, "item")
    return _sheet(location, partial(_line_values, location), wanted, "line")


def _sheet(location: Location, values: Callable[[], Values], wanted: Sequence[str], unit: str) -> Sheet:
    """Returns the sheet of a file's JSON values.

    The rows are objects, or in an array also texts, or lists of which the first is the header.
    """
    first = next(iter(values()), (0, None))[1]
    kind = type(first) if unit == "item" and isinstance(first, str | list) else dict

    def rows() -> Iterator[tuple[int, Any]]:
        for number, value in values():
            if isinstance(value, kind):
                yield number, {"text": value} if kind is str else value
            elif value is not None:
                what = {dict: "object", list: "array", str: "string"}[kind]
                raise UserError(
                    f"{location.name}, {unit} {number} is not a JSON {what}. Make each row a JSON {what}."
                )

    if kind is list:
        return below_header(location.name, rows, wanted, unit)
    header = list(dict.fromkeys(key for _, row in rows() for key in row))
    if not header:
        raise UserError(f"{location.name} is empty. Give it some rows.")
    return Sheet(
        location.name, header, lambda: ((n, [*map(row.get, header)]) for n, row in rows()), unit=unit
    )


def _line_values(location: Location) -> Values:
    for number, line in enumerate(lines(location), 1):
        try:
            value = _without_halves(json.loads(line), line) if line.strip() else None
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"{location.name}, line {number} is not a JSON object ({getattr(error, 'msg', error)}). "
                "JSON Lines has one whole object on each line."
            ) from error
        yield number, value


def _items(location: Location, is_array: bool) -> Values:
    """Yields one value at a time, so that memory stays bounded and an endless row is refused at once."""
    with open_text(location) as file:
        text, at, number, lines_before = "", 0, 0, 0

        def next_mark() -> str:
            """Returns the next character that is no space, and reads ahead by more than a row's limit."""
            nonlocal text, at, lines_before
            while True:
                at = _after_spaces(text, at)
                if len(text) - at > MAX_ROW_LENGTH or not (more := file.read(2 * MAX_ROW_LENGTH)):
                    return text[at : at + 1]
                lines_before += text.count("\n", 0, at)
                text, at = text[at:] + more, 0

        def broken(cause: str, position: int) -> UserError:
            line = lines_before + text.count("\n", 0, position) + 1
            return UserError(f"{location.name}, line {line} is not valid JSON ({cause}). Mend that line.")

        next_mark()
        at += is_array
        while next_mark() != ("]" if is_array else ""):
            number += 1
            try:
                value, end = _DECODER.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                cause, position = getattr(error, "msg", str(error)), getattr(error, "pos", at)
                if (len(text) if cause.startswith("Unterminated") else position) - at > MAX_ROW_LENGTH:
                    raise too_long(f"{location.name}, item {number}") from error
                raise broken(cause, position) from error
            yield number, _without_halves(value, text[at:end])
            at = end
            if (mark := next_mark()) == ",":
                at += 1
            elif is_array and mark != "]":
                raise broken("a comma or the closing ] is missing", at)
        at += is_array
        if next_mark():
            raise broken("more follows the array; in JSON Lines, each row is an object", at)


def _rows_of_one_object(location: Location, start: str, wanted: Sequence[str]) -> list[Any] | None:
    """Returns the rows of a file that is one object holding columns or a list of rows, and else None."""
    for text in (start, None):  # the start settles it for JSON Lines
        text = text or _start(location, _LONGEST_OBJECT)
        try:
            whole, end = _DECODER.raw_decode(text)
        except (ValueError, RecursionError) as error:
            is_cut = getattr(error, "pos", 0) > len(text) - MAX_ROW_LENGTH
            if len(text) > _LONGEST_OBJECT - MAX_ROW_LENGTH and is_cut:
                raise UserError(
                    f"{location.name} is one JSON object of over {_LONGEST_OBJECT:,} characters, which is "
                    "the limit. Save its rows as an array, or as JSON Lines."
                ) from error
            continue
        return None if text[end:].strip() else _rows_in(_without_halves(whole, text), location, wanted)
    return None


def _rows_in(whole: dict[str, Any], location: Location, wanted: Sequence[str]) -> list[Any] | None:
    if header_rank([key for key, value in whole.items() if isinstance(value, str)], wanted):
        return None  # a single row
    values = list(whole.values())
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):  # pandas' `split`
        return [whole["columns"], *whole["data"]]
    lists = {
        key: rows for key, rows in whole.items() if rows and isinstance(rows, list) and type(rows[0]) is dict
    }
    if len(lists) > 1:
        raise UserError(
            f"{location.name} holds several tables ({', '.join(map(repr, lists))}). "
            "Save each in a file of its own."
        )
    if lists:
        return next(iter(lists.values()))
    if values and all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) > 1:
            raise UserError(f"{location.name}: its columns differ in length. Give each one value a row.")
        return [dict(zip(whole, cells, strict=True)) for cells in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if not all(key.isdigit() for key in values[0]) and not header_rank(list(whole), wanted):
            return values  # rows by their ids
        index = dict.fromkeys(key for column in values for key in column)  # pandas' default
        return [{name: column.get(key) for name, column in whole.items()} for key in index]
    return None


def _start(location: Location, length: int) -> str:
    with open_text(location) as file:
        text = file.read(length)
        if 3 * text.count("\0", 0, 100) > len(text[:100]):
            raise UnicodeError("UTF-16 without a byte-order mark")
    return text[_after_spaces(text, 0) :]


def _after_spaces(text: str, at: int) -> int:
    return spaces.end() if (spaces := _SPACE.match(text, at)) else at


def _without_halves(value: Any, source: str) -> Any:
    """Replaces lone surrogates, since half of an emoji, as in a cut tweet, is no text."""
    if not _HALF_A_PAIR.search(source):
        return value
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
