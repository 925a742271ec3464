"""Finds cells that hold several labels, and tells them from classes with a comma in their name."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from math import comb

from kdbench.tasks.table.labels import class_key

# As JSON, Python, NumPy, R and PostgreSQL print them. An interval such as (0, 5] is none.
_LIST = re.compile(r"\[(.*)\]|c?\((.*)\)|\{(.*)\}", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_SEVERAL_ITEMS = re.compile(r"[,;]\s*\S|^[\d\s.+-]*[\d.]\s+[\d+-][\d\s.+-]*$")
_SEPARATORS = [re.compile(pattern) for pattern in (",", ";", r"\|+", r"[\n\t]", "[，、；]", r"[,;|]")]
_SPACES = re.compile(r"\s+")
_HYPHENS = re.compile("[-_]")
# These are usual inside a name too, as in "Health & Beauty".
_JOINERS = [*map(re.compile, ("/", r"\+", "&", " and ", "#", ":", " - ")), _SPACES, _HYPHENS]
_RARE_IN_A_NAME = re.compile(r"[;|]")
_BOUNDS = re.compile(r"[\[(]\s*(-?\d+\.?\d*)\s*,\s*(-?\d+\.?\d*)\s*[\])]")
_MANY_JOINED = 5
_TWO_IDS = re.compile(r"(\d+),(\d+)")
_USUAL_FRACTIONS = {"0", "00", "5", "50", "25", "75"}
_MOSTLY, _OFTEN = 0.8, 0.5


@dataclass(frozen=True)
class Combinations:
    """The cells that seem to hold several labels, and whether that is certain."""

    cells: list[str]
    is_certain: bool


def find_combinations(cells: Collection[str], listed: Collection[str] = ()) -> Combinations | None:
    """Returns the cells that seem to hold several labels, or None.

    `cells` are a column's different labels. Those that are `listed` are known to be single classes.
    """
    alone, known = {class_key(cell) for cell in (*cells, *listed)}, set(map(class_key, listed))
    cells = [cell for cell in cells if class_key(cell) not in known]
    if lists := [cell for cell in cells if _is_list_of_several(cell)]:
        return Combinations(lists, is_certain=not _are_intervals(cells))
    doubtful = None
    for separator in (*_SEPARATORS, *_JOINERS):
        split = {cell: parts for cell in cells if len(parts := _parts(cell, separator)) > 1}
        of_classes = [cell for cell, parts in split.items() if alone.issuperset(parts)]
        if separator in _SEPARATORS:
            if of_classes or _are_freely_combined(split.values(), alone):
                return Combinations(list(dict.fromkeys([*of_classes, *split])), is_certain=True)
            of_classes = [cell for cell, parts in split.items() if not alone.isdisjoint(parts)]
            of_classes = of_classes or _sharing_a_part(split)
        elif of_classes:
            pairs = comb(len({part for cell in of_classes for part in split[cell]}), 2)
            if separator is not _HYPHENS and len(of_classes) >= min(_MANY_JOINED, max(2, pairs)):
                return Combinations(of_classes, is_certain=True)
        elif separator not in (_SPACES, _HYPHENS) and _are_freely_combined(split.values(), alone):
            of_classes = list(split)
        if of_classes and doubtful is None:
            doubtful = Combinations(of_classes, is_certain=False)
    return doubtful


def find_id_pairs(cells: Collection[str]) -> Combinations | None:
    """Returns cells such as 3,17, if they may well be two class ids and not numbers with a decimal comma."""
    pairs = {cell: match.groups() for cell in cells if (match := _TWO_IDS.fullmatch(cell))}
    if any(first == second for first, second in pairs.values()):
        return None
    if {second for _, second in pairs.values()} <= _USUAL_FRACTIONS:
        # No program writes one number both as 1 and as 1,0.
        twice = [
            cell for cell, pair in pairs.items() if pair[1] == "0" and all(number in cells for number in pair)
        ]
        return Combinations(twice, is_certain=False) if twice else None
    ids = {part for pair in pairs.values() for part in pair}
    share = len(ids.intersection(cells)) / len(ids)
    return Combinations(list(pairs), is_certain=share >= _MOSTLY) if share >= _OFTEN else None


def _are_intervals(cells: Collection[str]) -> bool:
    """Whether all cells are intervals that do not overlap, such as (0, 10) and (10, 20)."""
    matches = list(map(_BOUNDS.fullmatch, cells))
    bounds = sorted((float(match[1]), float(match[2])) for match in matches if match)
    ends = [end for pair in bounds for end in pair]
    return all(matches) and len(bounds) > 1 and ends == sorted(ends) and all(a < b for a, b in bounds)


def _sharing_a_part(split: dict[str, list[str]]) -> list[str]:
    uses = Counter(part for parts in split.values() for part in parts)
    shared = (cell for cell, parts in split.items() if any(uses[part] > 1 for part in parts))
    return list(filter(_RARE_IN_A_NAME.search, shared))


def _is_list_of_several(cell: str) -> bool:
    if not (match := _LIST.fullmatch(cell)):
        return False
    # Each quoted item becomes one digit, so that a comma inside it separates nothing.
    return bool(_SEVERAL_ITEMS.search(_QUOTED.sub("0", match[match.lastindex or 0]).strip()))


def _parts(cell: str, separator: re.Pattern[str]) -> list[str]:
    if (pair := _TWO_IDS.fullmatch(cell)) and pair[2] in _USUAL_FRACTIONS:  # such as 3,5 stars
        return []
    return list(dict.fromkeys(filter(None, map(class_key, separator.split(cell)))))


def _are_freely_combined(rows: Collection[list[str]], alone: set[str]) -> bool:
    """Whether the cells' parts come in any position, as labels do.

    The parts of a name keep theirs, as in "Salem, OR" or "billing|refund".
    """
    uses = Counter(part for parts in rows for part in parts)
    leading = alone | {parts[0] for parts in rows}
    reused = (parts for parts in rows if all(uses[part] > 1 or part in alone for part in parts))
    movable = {part for parts in reused for part in parts[1:] if part in leading}
    return bool(movable) and 3 * len(movable) >= len(uses)
