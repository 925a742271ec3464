"""Opens a table by its file's ending, or from the hub."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from kdbench.digests import digest_file, digest_values
from kdbench.errors import UserError, first_line
from kdbench.tasks.table.config import Location, Reading
from kdbench.tasks.table.delimited import lines, open_delimited
from kdbench.tasks.table.names import header_rank
from kdbench.tasks.table.sheet import Record, Sheet, below_header

_HUB_SPLITS = {"task.dev": "validation", "task.test": "test"}  # any other key takes `train`


def locate_table(text: str, key: str, reading: Reading) -> Location:
    """`text` is a file, or `owner/name[:split]` on the hub, or a folder that `datasets` can load."""
    path = Path(text).expanduser()
    if path.is_file():
        if path.suffix.lower() not in _OPENERS:
            raise UserError(f"{key}: cannot read {path.name}. Save it as one of {', '.join(_OPENERS)}.")
        return Location(key=key, name=str(path.resolve()), reading=reading)
    name, _, split = text.partition(":")
    if Path(name).expanduser().is_dir():
        name = str(Path(name).expanduser().resolve())
    elif path.suffix.lower() in _OPENERS or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise UserError(
            f"{key}: there is no file {path.absolute()}. Name a file, or a hub data set as owner/name."
        )
    return Location(key=key, name=name, split=split or _HUB_SPLITS.get(key, "train"), reading=reading)


def content_key(location: Location, cache_dir: Path) -> str:
    """Changes whenever the table's cells may have."""
    if location.split is not None:
        from kdbench.tasks.hub import rows_version

        return digest_values(
            rows_version(location.name, _hub_split(location, cache_dir)), location.model_dump()
        )
    with _readable(location):
        return digest_values(digest_file(Path(location.name)), location.model_dump())


def open_sheet(location: Location, wanted: Sequence[str], cache_dir: Path) -> Sheet:
    """`wanted` are column names, by which the header is told from a title above it."""
    if location.split is not None:
        return _open_hub(location, cache_dir)
    with _readable(location):
        return _OPENERS[Path(location.name).suffix.lower()](location, wanted)


def _open_text(location: Location, wanted: Sequence[str]) -> Sheet:
    """One text a line, unless it is a table with a header: Excel saves those as .txt too."""
    first = next(lines(location), "")
    if ("\t" in first and header_rank(first.split("\t"), wanted)) or location.key in (
        "task.train",
        *_HUB_SPLITS,
    ):
        return open_delimited(location, wanted)

    def cells() -> Iterator[Record]:
        return enumerate(([line.rstrip("\r\n")] for line in lines(location)), 1)

    return Sheet(location.name, ["text"], cells, unit="line")


def _open_json_lines(location: Location, _wanted: Sequence[str]) -> Sheet:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(lines(location), 1):
            try:
                value = json.loads(line) if line.strip() else {}
                if "\\ud" in line.lower():  # half of an emoji, as in a cut tweet, is no text
                    value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
                if not isinstance(value, dict):
                    raise ValueError(f"it is a {type(value).__name__}")
            except (ValueError, RecursionError) as error:
                raise UserError(
                    f"{location.name}, line {number} is not a JSON object ({getattr(error, 'msg', error)}). "
                    "JSON Lines has one whole object on each line."
                ) from error
            yield number, value

    header = list(dict.fromkeys(key for _, value in objects() for key in value))
    return Sheet(
        location.name, header, lambda: ((n, [*map(row.get, header)]) for n, row in objects()), unit="line"
    )


def _open_parquet(location: Location, _wanted: Sequence[str]) -> Sheet:
    from datasets import Features
    from pyarrow import parquet

    def batches() -> Iterator[dict[str, list[Any]]]:
        with _readable(location), parquet.ParquetFile(location.name) as file:
            yield from (batch.to_pydict() for batch in file.iter_batches(4096))

    return _typed_sheet(
        location.name, Features.from_arrow_schema(parquet.read_schema(location.name)), batches
    )


def _open_hub(location: Location, cache_dir: Path) -> Sheet:
    rows = _hub_split(location, cache_dir)
    return _typed_sheet(f"{location.name}:{location.split}", rows.features, lambda: rows.iter(4096))


def _hub_split(location: Location, cache_dir: Path) -> Any:
    from kdbench.tasks.hub import load_splits

    splits = load_splits(location.name, location.reading.config, cache_dir, location.key, "name a file")
    if location.split not in splits:
        raise UserError(
            f"{location.key}: {location.name} has no split {location.split}, only {', '.join(splits)}. "
            f"Name one as {location.name}:SPLIT."
        )
    return splits[location.split]


def _typed_sheet(name: str, features: Any, batches: Callable[[], Iterator[dict[str, list[Any]]]]) -> Sheet:
    """Class ids become their names, and the hub's -1 an empty cell."""
    classes = {column: list(kind.names) for column, kind in features.items() if hasattr(kind, "names")}

    def rows() -> Iterator[Sequence[Any]]:
        for batch in batches():
            for column, names in classes.items():
                batch[column] = list(map(dict(enumerate(names)).get, batch[column]))
            yield from zip(*(batch[column] for column in features), strict=True)

    types = {column.name: column.type for column in features.arrow_schema if column.name not in classes}
    return Sheet(name, list(features), lambda: enumerate(rows(), 1), classes=classes, types=types)


def _open_workbook(location: Location, wanted: Sequence[str]) -> Sheet:
    from openpyxl import load_workbook

    def value(cell: Any) -> Any:
        if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
            return str(cell.value).zfill(len(cell.number_format))  # as the sheet shows it
        return None if cell.data_type == "e" else cell.value  # such as #N/A

    def cells() -> Iterator[Record]:
        with (
            _readable(location),
            closing(load_workbook(location.name, read_only=True, data_only=True)) as book,
        ):
            filled = [sheet for sheet in book.worksheets if next(iter(sheet.rows), None) is not None]
            name = location.reading.sheet
            chosen = [
                sheet for sheet in filled if (sheet.title == name if name else sheet.sheet_state == "visible")
            ]
            if len(chosen) != 1 and filled:
                names = ", ".join(repr(sheet.title) for sheet in filled)
                raise UserError(
                    f"{location.name} has the sheets {names}. Name one with {location.option('sheet')}."
                )
            for sheet in chosen:
                sheet.reset_dimensions()  # some programs record too few rows
                yield from enumerate(([value(cell) for cell in row] for row in sheet.rows), 1)

    return below_header(location.name, cells, wanted, "row")


@contextmanager
def _readable(location: Location) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # zip, XML and Arrow each have their own
        raise UserError(
            f"{location.key}: cannot read {location.name} ({first_line(error)}). "
            "Check that it is whole, and that its ending names its format."
        ) from error


_OPENERS: dict[str, Callable[[Location, Sequence[str]], Sheet]] = {
    ".csv": open_delimited,
    ".tsv": open_delimited,
    ".txt": _open_text,
    ".jsonl": _open_json_lines,
    ".ndjson": _open_json_lines,
    ".json": _open_json_lines,
    ".parquet": _open_parquet,
    ".xlsx": _open_workbook,
}
