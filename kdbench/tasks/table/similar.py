"""Finds classes that are probably one class spelt in two ways."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher

from kdbench.tasks.table.labels import parse_score

# Signs that tell classes apart stay: C++ and C#, A- and A, <5 and >5, 1.5 and 15.
_PUNCTUATION = re.compile(r"""(?<!\d)[.,:;]|[.,:;](?!\d)|[\s_!?*'"`´‘’“”()\[\]/\\。]|(?<=\D)-(?=.)""")
_RARER = 5  # a slip is at least this many times rarer than the right spelling
_MOST_COMPARED = 150  # of the rarest classes, and of the commonest
_FEW_CLASSES = 10
_SHORTEST_WORD = 3
_ALIKE = 0.8


def similar_classes(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Yields pairs of a class and a commoner one that it resembles. `counts` are the classes' rows."""
    names = sorted(counts, key=lambda name: -counts[name])
    commonest: dict[str, str] = {}
    for name in names:
        if (usual := commonest.setdefault(_skeleton(name) or name, name)) != name:
            yield name, usual
    words = [(word, name) for word, name in commonest.items() if len(word) >= _SHORTEST_WORD]
    for rank, (word, name) in list(enumerate(words))[-_MOST_COMPARED:]:
        for other_word, other in words[: min(rank, _MOST_COMPARED)]:
            is_rare = _RARER * counts[name] <= counts[other]
            is_short_form = (is_rare or len(names) <= _FEW_CLASSES) and _is_short_form(name, other)
            if is_short_form or (is_rare and _is_misspelt(word, other_word)):
                yield name, other
                break


def _skeleton(name: str) -> str:
    """Returns a name without accents, punctuation and invisible characters; for a number, its value."""
    if (number := parse_score(name, ".")) is not None:
        return repr(number)
    letters = unicodedata.normalize("NFKD", name.casefold())
    visible = "".join(letter for letter in letters if unicodedata.category(letter) not in ("Mn", "Cf"))
    return _PUNCTUATION.sub("", visible)


def _is_short_form(one: str, other: str) -> bool:
    """Whether one name is the start of the other, as pos is of positive, and refund of refunds."""
    short, long = sorted((one.casefold(), other.casefold()), key=len)
    return long.startswith(short) and long[len(short) :].isalpha()


def _is_misspelt(word: str, right: str) -> bool:
    if re.findall(r"[\d\W]+", word) != re.findall(r"[\d\W]+", right):
        return False
    short, long = sorted((word, right), key=len)
    if len(long) - len(short) > 1 and long.endswith(short):  # approval and disapproval
        return False
    if len(word) == len(right) and (sum(map(str.__ne__, word, right)) == 1 or sorted(word) == sorted(right)):
        return True
    matcher = SequenceMatcher(None, word, right)
    return matcher.quick_ratio() >= _ALIKE and matcher.ratio() >= _ALIKE
