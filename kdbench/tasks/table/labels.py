"""What a label column holds: classes by name, or scores in either decimal convention."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

from pydantic import BaseModel, Field

from kdbench.errors import UserError
from kdbench.escaping import override
from kdbench.tasks.table.config import MAX_CLASSES, DecimalMark

NO_LABEL_NUMBERS = ("-1", "-9", "-99", "-100", "-999", "-9999")  # as data sets mark a missing label

_LARGEST_SCORE = 1e38  # scores are float32
_MOSTLY = 0.9


def _number_pattern(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{groups} \u00a0\u202f'’]\d{{3}})+|\d*"
    return re.compile(rf"[+−-]?(?=[{mark}]?\d)(?:{whole})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("−", "-", ", \u00a0\u202f'’"),
    ",": str.maketrans("−,", "-.", ". \u00a0\u202f'’"),
}


def parse_score(cell: str, decimal: DecimalMark) -> float | None:
    """Returns a cell's number, or None if it has none. It may have thousands separators or a percent sign."""
    number = cell.removesuffix("%").rstrip()
    if not _NUMBERS[decimal].fullmatch(number):
        return None
    score = float(number.translate(_TO_PYTHON[decimal])) / (100 if cell.endswith("%") else 1)
    return score if abs(score) < _LARGEST_SCORE else None


def is_score(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return parse_score(cell, ".") is not None or parse_score(cell, ",") is not None


def class_name(cell: str) -> str:
    """Returns the class that a cell names. Spreadsheets and pandas write the class 1 as 1.0."""
    return re.sub(r"^([+-]?\d+)[.,]00?$", r"\1", cell)


@lru_cache(maxsize=4 * MAX_CLASSES)
def class_key(cell: str) -> str:
    """Returns a key that is equal for labels that differ only in letter case or spaces."""
    return "".join(unicodedata.normalize("NFKC", class_name(cell)).casefold().split())


class LabelTally(BaseModel):
    """A summary of a column, whose size does not grow with its rows."""

    counts: dict[str, int] = Field(default_factory=dict)  # of the first MAX_CLASSES different labels
    first_seen: dict[str, int] = Field(default_factory=dict)
    different: int = 0  # past MAX_CLASSES, repeats count too
    numbers: int = 0  # of those
    has_fractions: bool = False
    misfits: dict[DecimalMark, tuple[int, str]] = Field(default_factory=dict)  # the first under each mark
    doubtful: tuple[int, str] | None = None  # the first such as 1,234, which is two numbers
    group_marks: str = ","  # those that may mark thousands in this file
    placeholders: dict[str, tuple[int, int]] = Field(default_factory=dict)  # how many rows, and the first
    has_other_negatives: bool = False
    largest_other: float = 0  # in size, of the numbers that are no placeholders

    @property
    def is_mostly_numbers(self) -> bool:
        # Fractions are seldom classes, so beside them even many other cells are likelier to be slips.
        return self.numbers >= (0.5 if self.has_fractions else _MOSTLY) * self.different

    def add(self, cell: str, number: int) -> None:
        """Counts the label `cell` of the row `number`."""
        is_placeholder = cell[0] == "-" and class_name(cell) in NO_LABEL_NUMBERS
        if is_placeholder:
            count, first = self.placeholders.get(class_name(cell), (0, number))
            self.placeholders[class_name(cell)] = (count + 1, first)
        if cell in self.counts:
            self.counts[cell] += 1
            return
        if len(self.counts) <= MAX_CLASSES:
            self.counts[cell], self.first_seen[cell] = 1, number
        self.different += 1
        marks: tuple[DecimalMark, ...] = (".", ",")
        scores = [parse_score(cell, mark) for mark in marks]
        for mark, score in zip(marks, scores, strict=True):
            if score is None:
                self.misfits.setdefault(mark, (number, cell))
            elif not score.is_integer():
                self.has_fractions = True
        if not is_placeholder and (score := scores[0] or scores[1]):
            self.has_other_negatives |= score < 0
            self.largest_other = max(self.largest_other, abs(score))
        self.numbers += scores != [None, None]
        if any(mark in cell for mark in self.group_marks) and None not in scores and self.doubtful is None:
            self.doubtful = (number, cell)

    def decimal_mark(self, where: str, given: DecimalMark | None) -> DecimalMark:
        """Returns the mark under which every label is a score. `where` is such as `a.csv, line`."""
        marks: tuple[DecimalMark, ...] = (given,) if given else (".", ",")
        fitting = [mark for mark in marks if mark not in self.misfits]
        if not fitting:
            number, cell = max(self.misfits[mark] for mark in marks)
            raise UserError(
                f"{where} {number}: the label {cell[:40]!r} is not a number like the other scores. "
                "Mend or empty that cell, or set task.kind=classification for classes."
            )
        if len(fitting) > 1 and self.doubtful:
            number, cell = self.doubtful
            raise UserError(
                f"{where} {number}: the mark in {cell!r} may set off decimals or thousands. "
                f"Name the decimal mark with {override('task.decimal', ',')} or "
                f"{override('task.decimal', '.')} (a point)."
            )
        return fitting[0]

    def classes(self) -> dict[str, list[str]]:
        """Returns all spellings of each class, keyed by its commonest one. Numbers come in order of size."""
        spellings: dict[str, Counter[str]] = {}
        for cell, count in self.counts.items():
            spellings.setdefault(class_key(cell), Counter())[class_name(cell)] += count
        keys = sorted(spellings, key=lambda key: (parse_score(key, ".") or 0, key))
        return {spellings[key].most_common(1)[0][0]: list(spellings[key]) for key in keys}
