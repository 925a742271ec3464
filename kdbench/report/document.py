"""What a report says, apart from the format that it is written in."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kdbench.report.figures.canvas import Figure
from kdbench.runs.completeness import unmarked


@dataclass(frozen=True)
class Value:
    """One field of a table."""

    text: str = ""
    number: float | None = None  # what it is sorted by. It is then set flush right
    note: str = ""  # what is wrong with it
    is_bold: bool = False
    is_code: bool = False

    @property
    def plain(self) -> str:
        return f"{self.text} [{self.note}]".strip() if self.note else self.text


def number(value: float | None, form: str = "g", scale: float = 1) -> Value:
    """Returns a field that shows `value` times `scale`, and sorts by `value`."""
    return Value() if value is None else Value(format(scale * value, form), value)


def points(value: float | None, sign: str = "") -> Value:
    """Returns a field that shows a score times 100."""
    return number(value, f"{sign}.2f", 100)


def interval(bounds: tuple[float, float] | None, sign: str = "") -> Value:
    """Returns a field that shows two bounds times 100, and sorts by the lower."""
    return Value(" to ".join(points(end, sign).text for end in bounds), bounds[0]) if bounds else Value()


@dataclass
class Table:
    """A captioned table, in no particular format."""

    name: str  # for files and links
    caption: str
    header: list[str]
    rows: list[list[Value]]
    is_for_print: bool = True  # otherwise only the page has it

    @classmethod
    def from_rows(
        cls, name: str, caption: str, rows: Sequence[dict[str, Value | str]], is_for_print: bool = True
    ) -> "Table":
        """Builds a table from rows of fields by column, without the columns that are empty throughout."""
        values = [
            {key: Value(value) if isinstance(value, str) else value for key, value in row.items()}
            for row in rows
        ]
        filled = {key for row in values for key, value in row.items() if value.text or value.note}
        header = [key for key in dict.fromkeys(key for row in values for key in row) if key in filled]
        blank = Value()
        return cls(
            name, caption, header, [[row.get(key, blank) for key in header] for row in values], is_for_print
        )

    @property
    def is_numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [any(row[index].number is not None for row in self.rows) for index in range(len(self.header))]

    def without_code(self) -> "Table":
        """Returns the table without its columns of commands, which are too wide for paper."""
        kept = [
            index for index in range(len(self.header)) if not any(row[index].is_code for row in self.rows)
        ]
        rows = [[row[index] for index in kept] for row in self.rows]
        return Table(self.name, self.caption, [self.header[index] for index in kept], rows)


@dataclass
class Section:
    """A titled part of a document, with its findings, notes, tables and figures."""

    title: str
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)


@dataclass
class Document:
    """A report or an analysis, as sections."""

    title: str
    subtitle: str
    sections: list[Section]

    def __post_init__(self) -> None:
        """Drops what is empty, and gives each table and figure a name of its own that suits a file."""
        for section in self.sections:
            section.tables = [table for table in section.tables if table.rows]
        self.sections = [
            section for section in self.sections if section.tables or section.figures or section.findings
        ]
        for items in (self.tables, self.figures):
            taken: dict[str, int] = {}
            for item in items:
                name = slug(unmarked(item.name))
                taken[name] = taken.get(name, 0) + 1
                item.name = name if taken[name] == 1 else f"{name}--{taken[name]}"

    @property
    def tables(self) -> Iterator[Table]:
        return (table for section in self.sections for table in section.tables)

    @property
    def figures(self) -> Iterator[Figure]:
        return (figure for section in self.sections for figure in section.figures)


def slug(text: str) -> str:
    """Returns `text` in a form that suits a file name or a link."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]
