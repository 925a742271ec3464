"""A table's file as bytes or text, unpacked on the way if it is compressed."""

import bz2
import codecs
import gzip
import lzma
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZipFile

import pyarrow as pa

from kdbench.errors import UserError, first_line
from kdbench.tasks.table.config import MAX_ROW_LENGTH, Location
from kdbench.tasks.table.sheet import too_long

_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(str(path), compression="zstd"),
}
COMPRESSIONS = (*_UNPACKERS, ".zip")


def ending(location: Location) -> str:
    """Returns the suffix that names the format: `.csv` for a.csv.gz, or for a zip file that holds a.csv."""
    path = Path(location.name)
    if path.suffix.lower() == ".zip":
        with readable(location), ZipFile(path) as archive:
            return PurePosixPath(_only_member(archive, location)).suffix.lower()
    return (Path(path.stem) if path.suffix.lower() in _UNPACKERS else path).suffix.lower()


@contextmanager
def open_bytes(location: Location) -> Iterator[IO[bytes]]:
    path = Path(location.name)
    with readable(location):
        if path.suffix.lower() == ".zip":
            with ZipFile(path) as archive, archive.open(_only_member(archive, location)) as file:
                yield file
        else:
            with _UNPACKERS.get(path.suffix.lower(), partial(open, mode="rb"))(path) as file:
                yield file


@contextmanager
def open_seekable(location: Location) -> Iterator[IO[bytes]]:
    """Opens a file for reading out of order, as Parquet and xlsx need. A compressed one is unpacked first."""
    with open_bytes(location) as file:
        if Path(location.name).suffix.lower() not in COMPRESSIONS:
            yield file
            return
        with TemporaryFile() as unpacked:
            shutil.copyfileobj(file, unpacked)
            unpacked.seek(0)
            yield unpacked


@contextmanager
def open_text(location: Location) -> Iterator[IO[str]]:
    encoding = location.reading.encoding
    with open_bytes(location) as file:
        try:
            yield TextIOWrapper(file, encoding=encoding.replace("utf-8-sig", "utf-8"), newline="")
        except UnicodeError as error:
            raise UserError(
                f"{location.name} is not {encoding} text. Name its encoding, as in "
                f"{location.setting('encoding', 'cp1252')} (Excel on Windows) or "
                f"{location.setting('encoding', 'utf-16')} (its Unicode text), or save it as UTF-8."
            ) from error


def lines(location: Location) -> Iterator[str]:
    """Yields a file's lines with their endings, and without byte-order marks."""
    with open_text(location) as file:
        # With a limit, so that a file of one endless line is refused without being read.
        for number, line in enumerate(iter(partial(file.readline, MAX_ROW_LENGTH + 3), ""), 1):
            if len(line) > MAX_ROW_LENGTH + 2:
                raise too_long(f"{location.name}, line {number}")
            if number == 1 and 3 * line.count("\0") > len(line):
                raise UnicodeError("UTF-16 without a byte-order mark")
            yield line.removeprefix("\ufeff")


def is_from_excel(location: Location) -> bool:
    """Whether it is a workbook, or text as Excel saves it: with a byte-order mark, or not in UTF-8."""
    if location.split is not None:
        return False
    with open_bytes(location) as file:
        has_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
    return has_mark or location.reading.encoding != "utf-8" or ending(location) == ".xlsx"


@contextmanager
def readable(location: Location) -> Iterator[None]:
    """Turns any error of reading the table into a `UserError` that names it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each compression, XML and Arrow have their own
        raise UserError(
            f"{location.key}: cannot read {location.name} ({first_line(error)}). "
            "Check that it is whole, and that its ending names its format."
        ) from error


def _only_member(archive: ZipFile, location: Location) -> str:
    # macOS adds hidden files to what it zips.
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(names) != 1:
        listed = ", ".join(map(repr, names[:5])) + ", ..." * (len(names) > 5)
        raise UserError(
            f"{location.key}: {location.name} holds {len(names)} files ({listed}). "
            "Unpack it, and name the table."
        )
    return names[0]
