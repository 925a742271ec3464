"""A table's rows: surveyed once when planning, then read as a task's examples."""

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
from kdbench.tasks.table.totals import Totals

_FORMAT = 4  # of the cached surveys and rows: raise it when reading changes
_EXAMPLES_NAMED = 5


class TableScan(BaseModel):
    name: str
    unit: str
    header_at: int
    columns: Columns
    declared_classes: list[str] | None
    doubts: list[str] = Field(default_factory=list)
    kept: int = 0
    last_kept: int = 0  # its number in the file
    totals: list[int] = Field(default_factory=list)
    left_out: dict[str, tuple[int, list[int]]] = Field(
        default_factory=dict
    )  # by fault: how many, the first few
    tally: LabelTally = Field(default_factory=LabelTally)

    @property
    def place(self) -> str:
        return f"{self.name}, {self.unit}"

    @property
    def rows(self) -> int:
        """All those below the header that are not empty."""
        return self.kept + sum(count for count, _ in self.left_out.values())

    def leave_out(self, number: int, fault: str) -> None:
        count, numbers = self.left_out.get(fault, (0, []))
        self.left_out[fault] = (count + 1, [*numbers, number][:_EXAMPLES_NAMED])

    def warnings(self) -> Iterator[str]:
        yield from self.doubts
        for fault, (count, numbers) in self.left_out.items():
            where = ", ".join(map(str, numbers)) + (", ..." if count > len(numbers) else "")
            yield f"{self.name}: left out {counted(count, 'row')} with {fault} ({self.unit} {where})."


def survey(location: Location, wish: ColumnHints, cache_dir: Path) -> TableScan:
    asked = asdict(wish) | {"like": wish.like and wish.like.model_dump()}
    path = (
        cache_dir / "surveys" / f"{digest_values(_FORMAT, content_key(location, cache_dir), asked)[:32]}.json"
    )
    with suppress(OSError, ValueError):
        return TableScan.model_validate_json(path.read_bytes())
    found = _survey(location, wish, cache_dir)
    write_text(path, found.model_dump_json())
    return found


def table_source(file: TableFile, classes: tuple[str, ...] | None, cache_dir: Path) -> RowSource:
    def read() -> Iterator[Row]:
        columns = file.columns
        sheet = open_sheet(file.location, [*columns.text, *filter(None, [columns.label])], cache_dir)
        label_of = ClassIds(classes).get if classes else lambda cell: parse_score(cell, file.decimal)
        totals = set(file.totals)
        for number, _, texts, cell, fault in _examples(sheet, columns):
            if fault is None and number not in totals:
                label = label_of(cell) if cell else None
                if cell and label is None:
                    raise UserError(f"{sheet.at(number)} has changed since planning. Run the command again.")
                yield texts, label

    return RowSource(
        digest_values(_FORMAT, content_key(file.location, cache_dir), file.model_dump(), classes), read
    )


class ClassIds:
    """An exact spelling wins, so that `task.labels` can keep US and us apart."""

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._exact = {name: index for index, name in enumerate(classes)}
        self._similar = {class_key(name): index for name, index in reversed(self._exact.items())}

    def get(self, cell: str) -> float | None:
        return self._exact[cell] if cell in self._exact else self._similar.get(class_key(cell))


def _survey(location: Location, wish: ColumnHints, cache_dir: Path) -> TableScan:
    sheet = open_sheet(location, wish.names, cache_dir)
    columns = choose_columns(sheet, wish, location)
    declared = sheet.classes.get(columns.label or "")
    found = TableScan(
        name=sheet.name,
        unit=sheet.unit,
        header_at=sheet.header_at,
        columns=columns,
        declared_classes=declared,
    )
    tally, totals, kept = found.tally, Totals(), 0
    tally.group_marks = ",." if sheet.delimiter == ";" else ","
    found.doubts += header_doubts(sheet, wish) + label_doubts(sheet, wish, columns, location)
    inner_ends: dict[str, int] = {}  # what follows the last delimiter on a text's inner lines, and where
    for number, cells, texts, label, fault in _examples(sheet, columns):
        if sheet.delimiter and len(inner_ends) < MAX_CLASSES:
            for line in (line for text in texts for line in text.split("\n")[:-1]):
                if sheet.delimiter in line:
                    inner_ends.setdefault(line.rpartition(sheet.delimiter)[2][:100], number)
        if fault:
            found.leave_out(number, fault)
        elif not label:
            kept += 1
        elif not totals.holds(number, cells, label, tally):
            kept += 1
            tally.add(label, number)
            if tally.different > MAX_CLASSES and not tally.is_mostly_numbers:
                raise too_many_classes(found)
    found.kept, found.last_kept = kept, totals.last_example
    _settle_totals(found, totals)
    if swallowed := [number for end, number in inner_ends.items() if end in tally.counts]:
        found.doubts.append(
            f"{sheet.at(min(swallowed))}: a quoted text holds lines that end like rows. If a stray quote "
            "has joined several rows into one, remove it."
        )
    if not found.kept:
        what = "a text and a label" if columns.label else "a text"
        raise UserError(" ".join([f"{sheet.name} has no rows with {what}.", *found.warnings()]))
    name = columns.label
    if sheet.header_at and name and plain(name) not in LABELS and _is_like_a_label(name, tally):
        raise UserError(
            f"{sheet.at(sheet.header_at)} looks like an example, since {name!r} is like the labels below it. "
            "Add a header above it, such as text,label."
        )
    return found


def _settle_totals(found: TableScan, totals: Totals) -> None:
    found.totals = totals.numbers(found.tally)
    if totals.last_stands_out and (found.tally.has_fractions or found.tally.different > FEW_CLASSES):
        found.doubts.append(
            f"{found.place} {totals.last_example}: the last row's number is far larger than all the others. "
            "If it sums them up, remove it."
        )
    for number, (title, label) in totals.held.items():
        if number in found.totals:
            found.leave_out(number, "a total or the like")
            continue
        found.tally.add(label, number)
        found.kept, found.last_kept = found.kept + 1, max(found.last_kept, number)
        if number == max(totals.held) > totals.last_example and title != label and title[0].isupper():
            found.doubts.append(
                f"{found.place} {number}, {title!r}, is kept, since other rows have its label too. "
                "If it sums them up, remove it."
            )


def too_many_classes(found: TableScan) -> UserError:
    return UserError(
        f"{found.name}: the column {found.columns.label!r} has more classes than the limit of "
        f"{MAX_CLASSES:,}. Name the right column with task.label, keep one label a row, "
        "or set task.kind=regression for scores."
    )


def _is_like_a_label(name: str, tally: LabelTally) -> bool:
    return class_name(name) in tally.counts or (is_score(name) and tally.is_mostly_numbers)


def _examples(
    sheet: Sheet, columns: Columns
) -> Iterator[tuple[int, Sequence[Any], tuple[str, ...], str, str | None]]:
    """Each row's number, cells, texts, label, and the fault for which it is left out."""
    text_at = [position(sheet, name) for name in columns.text]
    label_at = position(sheet, columns.label) if columns.label else None
    for number, cells in sheet.records():
        texts = tuple(as_text(cells[index]) for index in text_at)
        label = "" if label_at is None else as_text(cells[label_at])
        fault = "no text" if not all(texts) else "no label" if columns.label and not label else None
        if sheet.header_at and (texts, label or None) == (columns.text, columns.label):
            fault = "the header again"
        yield number, cells, texts, label, fault
