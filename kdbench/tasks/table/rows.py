"""A table's rows: scanned once when planning, then read as a task's examples."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from kdbench.console import counted
from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.files import write_text
from kdbench.tasks.readers.rows import Row, RowSource
from kdbench.tasks.table.columns import ColumnHints, choose_columns, header_doubts, label_doubts, position
from kdbench.tasks.table.config import FEW_CLASSES, MAX_CLASSES, Columns, Location, TableFile
from kdbench.tasks.table.formats import content_key, open_sheet
from kdbench.tasks.table.labels import LabelTally, class_key, class_name, is_score, parse_score
from kdbench.tasks.table.names import LABELS, plain
from kdbench.tasks.table.sheet import Sheet, as_text
from kdbench.tasks.table.teacher_columns import TeacherCells
from kdbench.tasks.table.totals import Totals

_FORMAT = 4  # of the cached scans and rows: raise it when reading changes
_EXAMPLES_NAMED = 5


class TableScan(BaseModel):
    """The findings of one pass over a table: its columns, its labels, and the rows that are left out."""

    name: str
    unit: str
    header_at: int
    columns: Columns
    declared_classes: list[str] | None
    doubts: list[str] = Field(default_factory=list)
    kept: int = 0
    last_kept: int = 0  # its number in the file
    totals: list[int] = Field(default_factory=list)
    # By fault: how many rows, and the numbers of the first few.
    left_out: dict[str, tuple[int, list[int]]] = Field(default_factory=dict)
    tally: LabelTally = Field(default_factory=LabelTally)

    @property
    def place(self) -> str:
        """The start of a row's location in a message, such as `a.csv, line`."""
        return f"{self.name}, {self.unit}"

    @property
    def rows(self) -> int:
        """The number of rows below the header that are not empty."""
        return self.kept + sum(count for count, _ in self.left_out.values())

    def leave_out(self, number: int, fault: str) -> None:
        count, numbers = self.left_out.get(fault, (0, []))
        self.left_out[fault] = (count + 1, [*numbers, number][:_EXAMPLES_NAMED])

    def warnings(self) -> Iterator[str]:
        yield from self.doubts
        for fault, (count, numbers) in self.left_out.items():
            where = ", ".join(map(str, numbers)) + (", ..." if count > len(numbers) else "")
            yield f"{self.name}: left out {counted(count, 'row')} with {fault} ({self.unit} {where})."


def scan_table(location: Location, hints: ColumnHints, cache_dir: Path) -> TableScan:
    """Scans a table, or finds its scan in the cache."""
    request = asdict(hints) | {"like": hints.like and hints.like.model_dump()}
    key = digest_values(_FORMAT, content_key(location, cache_dir), request)[:32]
    path = cache_dir / "surveys" / f"{key}.json"
    with suppress(OSError, ValueError):
        return TableScan.model_validate_json(path.read_bytes())
    scan = _scan(location, hints, cache_dir)
    write_text(path, scan.model_dump_json())
    return scan


def table_source(file: TableFile, classes: tuple[str, ...] | None, cache_dir: Path) -> RowSource:
    """Returns the source of a scanned table's examples. Without `classes`, labels are scores."""

    def read() -> Iterator[Row]:
        columns = file.columns
        sheet = open_sheet(file.location, [*columns.text, *filter(None, [columns.label])], cache_dir)
        label_of = ClassIds(classes).get if classes else lambda cell: parse_score(cell, file.decimal)
        totals = set(file.totals)
        teacher = file.teacher and TeacherCells(sheet, file.teacher, has_classes=classes is not None)
        for number, cells, texts, cell, fault in _examples(sheet, columns):
            if fault is None and number not in totals:
                label = label_of(cell) if cell else None
                if cell and label is None:
                    raise UserError(f"{sheet.at(number)} has changed since planning. Run the command again.")
                yield (texts, label, teacher.logits(number, cells)) if teacher else (texts, label)

    return RowSource(
        digest_values(_FORMAT, content_key(file.location, cache_dir), file.model_dump(), classes), read
    )


class ClassIds:
    """Maps labels to class ids. An exact spelling wins, so that `task.labels` can keep US and us apart."""

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._exact = {name: index for index, name in enumerate(classes)}
        self._similar = {class_key(name): index for name, index in reversed(self._exact.items())}

    def get(self, cell: str) -> float | None:
        return self._exact[cell] if cell in self._exact else self._similar.get(class_key(cell))


def _scan(location: Location, hints: ColumnHints, cache_dir: Path) -> TableScan:
    sheet = open_sheet(location, hints.names, cache_dir)
    columns = choose_columns(sheet, hints, location)
    declared = sheet.classes.get(columns.label or "")
    scan = TableScan(
        name=sheet.name,
        unit=sheet.unit,
        header_at=sheet.header_at,
        columns=columns,
        declared_classes=declared,
    )
    tally, totals, kept = scan.tally, Totals(), 0
    tally.group_marks = ",." if sheet.delimiter == ";" else ","
    scan.doubts += header_doubts(sheet, hints) + label_doubts(sheet, hints, columns, location)
    inner_ends: dict[str, int] = {}  # what follows the last delimiter on a text's inner lines, and where
    for number, cells, texts, label, fault in _examples(sheet, columns):
        if sheet.delimiter and len(inner_ends) < MAX_CLASSES:
            for line in (line for text in texts for line in text.split("\n")[:-1]):
                if sheet.delimiter in line:
                    inner_ends.setdefault(line.rpartition(sheet.delimiter)[2][:100], number)
        if fault:
            scan.leave_out(number, fault)
        elif not label:
            kept += 1
        elif not totals.holds(number, cells, label, tally):
            kept += 1
            tally.add(label, number)
            if tally.different > MAX_CLASSES and not tally.is_mostly_numbers:
                raise too_many_classes(scan)
    scan.kept, scan.last_kept = kept, totals.last_example
    _settle_totals(scan, totals)
    if swallowed := [number for end, number in inner_ends.items() if end in tally.counts]:
        scan.doubts.append(
            f"{sheet.at(min(swallowed))}: a quoted text holds lines that end like rows. If a stray quote "
            "has joined several rows into one, remove it."
        )
    if not scan.kept:
        what = "a text and a label" if columns.label else "a text"
        raise UserError(" ".join([f"{sheet.name} has no rows with {what}.", *scan.warnings()]))
    name = columns.label
    if sheet.header_at and name and plain(name) not in LABELS and _is_like_a_label(name, tally):
        raise UserError(
            f"{sheet.at(sheet.header_at)} looks like an example, since {name!r} is like the labels below it. "
            "Add a header above it, such as text,label."
        )
    return scan


def _settle_totals(scan: TableScan, totals: Totals) -> None:
    scan.totals = totals.numbers(scan.tally)
    if totals.last_stands_out and (scan.tally.has_fractions or scan.tally.different > FEW_CLASSES):
        scan.doubts.append(
            f"{scan.place} {totals.last_example}: the last row's number is far larger than all the others. "
            "If it sums them up, remove it."
        )
    for number, (title, label) in totals.held.items():
        if number in scan.totals:
            scan.leave_out(number, "a total or the like")
            continue
        scan.tally.add(label, number)
        scan.kept, scan.last_kept = scan.kept + 1, max(scan.last_kept, number)
        if number == max(totals.held) > totals.last_example and title != label and title[0].isupper():
            scan.doubts.append(
                f"{scan.place} {number}, {title!r}, is kept, since other rows have its label too. "
                "If it sums them up, remove it."
            )


def too_many_classes(scan: TableScan) -> UserError:
    return UserError(
        f"{scan.name}: the column {scan.columns.label!r} has more classes than the limit of "
        f"{MAX_CLASSES:,}. Name the right column with task.label, keep one label a row, "
        "or set task.kind=regression for scores."
    )


def _is_like_a_label(name: str, tally: LabelTally) -> bool:
    return class_name(name) in tally.counts or (is_score(name) and tally.is_mostly_numbers)


def _examples(
    sheet: Sheet, columns: Columns
) -> Iterator[tuple[int, Sequence[Any], tuple[str, ...], str, str | None]]:
    """Yields each row's number, cells, texts, label, and the fault for which it is left out."""
    text_at = [position(sheet, name) for name in columns.text]
    label_at = position(sheet, columns.label) if columns.label else None
    for number, cells in sheet.records():
        texts = tuple(as_text(cells[index]) for index in text_at)
        label = "" if label_at is None else as_text(cells[label_at])
        fault = "no text" if not all(texts) else "no label" if columns.label and not label else None
        if sheet.header_at and (texts, label or None) == (columns.text, columns.label):
            fault = "the header again"
        yield number, cells, texts, label, fault
