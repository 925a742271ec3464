"""Rows that sum a table up, such as a closing Total, and so are no examples."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kdbench.tasks.table.config import FEW_CLASSES
from kdbench.tasks.table.labels import LabelTally, class_key, parse_score
from kdbench.tasks.table.sheet import as_text

_WORDS = (
    "totals?|sum|count|average|avg|mean|median|min(imum)?|max(imum)?|std|overall|summary|"
    "gesamt(summe|ergebnis)?|summe|ergebnis|anzahl|mittelwert|durchschnitt|total général|somme|moyenne|"
    "total general|suma|promedio|totale|totaal|razem|итого|всего|合计|总计|合計|합계"
)
_TITLE = re.compile(
    rf"\W*((grand|overall|sub|row)[ -]?)?({_WORDS})"
    r"( (number )?(of )?(all|rows|records|entries|items|examples|reviews|responses|count|score|rating)s?)?"
    r"(\W+(n ?= ?)?\d[\d.,]* ?\w*)?\W*",
    re.IGNORECASE,
)
# Such as "Total points". A text may start so too, so its number must also stand out.
_OPENING = re.compile(rf"\W*((grand|overall|sub|row)[ -]?)?({_WORDS})\b.*", re.IGNORECASE)
_STANDS_OUT = 3  # times the largest of the numbers above it
_ROWS_TO_STAND_OUT = 10
_SUBTOTAL = re.compile(r"sub[ -]?total", re.IGNORECASE)
_FIGURE = re.compile(r"\d")
_LONGEST_CELL = 60
_MOST_HELD = 1000  # a table with more such rows is about those words


@dataclass
class Totals:
    """Holds back the rows that may be totals, until the other rows' labels are known."""

    held: dict[int, tuple[str, str]] = field(default_factory=dict)  # by number: the title and the label
    last_example: int = 0
    last_stands_out: bool = False
    examples: int = 0

    def holds(self, number: int, cells: Sequence[Any], label: str, above: LabelTally) -> bool:
        """Holds a row back if it may be a total, and returns whether it did.

        `above` has the labels so far.
        """
        is_new = self.examples >= _ROWS_TO_STAND_OUT and label not in above.counts
        score = (is_new and (parse_score(label, ".") or parse_score(label, ","))) or 0
        stands_out = abs(score) > _STANDS_OUT * above.largest_other
        if len(self.held) < _MOST_HELD and (title := _title(cells, _OPENING if stands_out else _TITLE)):
            self.held[number] = (title, label)
            return True
        self.last_example, self.last_stands_out, self.examples = number, stands_out, self.examples + 1
        return False

    def numbers(self, others: LabelTally) -> list[int]:
        """Returns the numbers of the held rows that are totals.

        An example may be the word "average" too, but then other rows have its label.
        """
        known = set(map(class_key, others.counts)) if self.held else set()
        may_be_scores = others.is_mostly_numbers and (others.has_fractions or len(known) > FEW_CLASSES)
        repeats = Counter(label for _, label in self.held.values())

        def is_total(number: int, title: str, label: str) -> bool:
            if not known or class_key(label) in known:
                return False
            if title == label:  # the first column is the label's, or Total is a class
                return number > self.last_example and repeats[label] == 1
            # Amid scores, a word and a new number are an ordinary row.
            return number > self.last_example or not may_be_scores or bool(_SUBTOTAL.match(title))

        return [number for number, row in self.held.items() if is_total(number, *row)]


def _title(cells: Sequence[Any], wording: re.Pattern[str]) -> str | None:
    """Returns the cell that says Total or the like, if all the others are figures."""
    title = None
    for cell in filter(None, map(as_text, cells)):
        if len(cell) > _LONGEST_CELL:
            return None
        if title is None and wording.fullmatch(cell):
            title = cell
        elif not _FIGURE.search(cell):
            return None
    return title
