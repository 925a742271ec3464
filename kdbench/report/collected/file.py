"""Reads a file of runs, also as a spreadsheet saved it, and adds rows to it."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from kdbench.errors import UserError
from kdbench.escaping import for_spreadsheet
from kdbench.files import write_bytes
from kdbench.report.collected.columns import COLUMNS, cells_of, refuse_edits
from kdbench.report.collected.records import Record, is_same_training
from kdbench.runs.claims import Claim
from kdbench.tasks.table.config import Location, ReadOptions
from kdbench.tasks.table.delimited import open_delimited
from kdbench.tasks.table.names import plain
from kdbench.tasks.table.sheet import as_text


@dataclass
class RunsFile:
    """The records in a file of runs, and its layout."""

    records: list[Record] = field(default_factory=list)  # a run may occur twice
    header: list[str] = field(default_factory=lambda: list(COLUMNS))  # the last one, of joined files
    delimiter: str = ","


def read_runs(path: Path, encoding: str = "utf-8") -> RunsFile:
    """Reads a file of `kdbench collect`. Raises UserError if a row is damaged or edited."""
    try:
        return _read(path, ReadOptions(encoding=encoding, quotes=True))
    except ValidationError as error:
        raise UserError(f"--encoding {encoding} is not known. Try utf-8, cp1252 or utf-16.") from error
    except OSError as error:
        raise UserError(f"cannot read {path} ({error.strerror}). Name a file of kdbench collect.") from error
    except UserError as error:  # the remedies for a data set's quotes do not suit this file
        cause, remedy, _ = str(error).partition(" Double the quotes")
        raise UserError(cause + " Delete that row, and collect the run again." * bool(remedy)) from error


def _read(path: Path, options: ReadOptions) -> RunsFile:
    sheet = open_delimited(Location(key="FILE", name=str(path), reading=options), ["id", "record"])
    file = RunsFile([], list(map(plain, sheet.header)), sheet.delimiter or ",")
    if "record" not in file.header:
        raise UserError(
            f"{path} has no column named record, without which runs that differ could be averaged. "
            "Name a file that kdbench collect wrote."
        )
    for number, row in sheet.records():
        texts = list(map(as_text, row))
        if {"id", "record"} <= set(names := list(map(plain, texts))):  # where a joined file starts
            file.header = names
            continue
        cells = dict(zip(file.header, texts, strict=True))
        # The other rows are notes, totals and git's conflict markers.
        if sum(bool(cells.get(name)) for name in ("record", "id", "task")) > 1 or '"checksum"' in "".join(
            texts
        ):
            file.records.append(Record.from_text(cells["record"], sheet.at(number)))
            refuse_edits(cells, file.records[-1], sheet.at(number))
    return file


@dataclass
class Appended:
    """What `append_runs` did: the ids of the runs that it added, and of those that the file had."""

    added: list[str] = field(default_factory=list)
    present: list[str] = field(default_factory=list)
    conflicting: list[str] = field(default_factory=list)  # present, from another training


def append_runs(path: Path, records: Iterable[Record], encoding: str = "utf-8") -> Appended:
    """Adds the runs that the file lacks, in the file's layout. What it holds stays as it is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with Claim(path.with_name(f".{path.name}.claim")).held(wait=True):
            return _append(path, records, encoding)
    except OSError as error:
        raise UserError(f"cannot write to {path} ({error.strerror}). Name another file.") from error


def _append(path: Path, records: Iterable[Record], encoding: str) -> Appended:
    before = path.read_bytes() if path.exists() else b""
    is_new = not before.strip()
    file = RunsFile(delimiter="\t" if path.suffix == ".tsv" else ",") if is_new else read_runs(path, encoding)
    known, outcome = {record.id: record for record in reversed(file.records)}, Appended()
    encoding = "utf-8" if is_new else encoding
    text, rows = "" if is_new else before.decode(encoding), io.StringIO()
    newline = "\r\n" if "\r\n" in text else "\n"
    writer = csv.writer(rows, delimiter=file.delimiter, lineterminator=newline)
    if is_new:
        writer.writerow(file.header)
    elif not text.endswith(("\n", "\r")):
        rows.write(newline)
    for record in records:
        if (first := known.setdefault(record.id, record)) is record:
            cells = cells_of(record) | {"record": record.as_text()}
            writer.writerow(for_spreadsheet(cells.get(name, "")) for name in file.header)
            outcome.added.append(record.id)
        else:
            is_same = is_same_training(first.result, record.result)
            (outcome.present if is_same else outcome.conflicting).append(record.id)
    if outcome.added:
        write_bytes(path, (text + rows.getvalue()).encode(encoding, errors="replace"))
    return outcome
