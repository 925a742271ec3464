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
    return Value() if value is None else Value(format(scale * value, form), value)


def points(value: float | None, sign: str = "") -> Value:
    """A score, times 100."""
    return number(value, f"{sign}.2f", 100)


def interval(bounds: tuple[float, float] | None, sign: str = "") -> Value:
    return Value(" to ".join(points(end, sign).text for end in bounds), bounds[0]) if bounds else Value()


@dataclass
class Table:
    name: str  # for files and links
    caption: str
    header: list[str]
    rows: list[list[Value]]
    is_for_print: bool = True  # otherwise only the page has it

    @classmethod
    def from_rows(
        cls, name: str, caption: str, records: Sequence[dict[str, Value | str]], is_for_print: bool = True
    ) -> "Table":
        """Without the columns that are empty throughout."""
        values = [
            {key: Value(own) if isinstance(own, str) else own for key, own in row.items()} for row in records
        ]
        filled = {key for row in values for key, value in row.items() if value.text or value.note}
        header = [key for key in dict.fromkeys(key for row in values for key in row) if key in filled]
        blank = Value()
        return cls(
            name, caption, header, [[row.get(key, blank) for key in header] for row in values], is_for_print
        )

    @property
    def is_numeric(self) -> list[bool]:
        return [any(row[index].number is not None for row in self.rows) for index in range(len(self.header))]

    def without_code(self) -> "Table":
        """Commands are too wide for paper."""
        kept = [
            index for index in range(len(self.header)) if not any(row[index].is_code for row in self.rows)
        ]
        rows = [[row[index] for index in kept] for row in self.rows]
        return Table(self.name, self.caption, [self.header[index] for index in kept], rows)


@dataclass
class Section:
    title: str
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)


@dataclass
class Document:
    title: str
    subtitle: str
    sections: list[Section]

    def __post_init__(self) -> None:
        """Drops what is empty, and gives each table and figure a name of its own that suits a file."""
        for section in self.sections:
            section.tables = [table for table in section.tables if table.rows]
        self.sections = [own for own in self.sections if own.tables or own.figures or own.findings]
        for parts in (self.tables, self.figures):
            taken: dict[str, int] = {}
            for part in parts:
                name = slug(unmarked(part.name))
                taken[name] = taken.get(name, 0) + 1
                part.name = name if taken[name] == 1 else f"{name}--{taken[name]}"

    @property
    def tables(self) -> Iterator[Table]:
        return (table for section in self.sections for table in section.tables)

    @property
    def figures(self) -> Iterator[Figure]:
        return (figure for section in self.sections for figure in section.figures)


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]
