"""New training texts by word replacement (Jiao et al., 2020; CKD's Appendix B)."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

# Letters only, and no part of a contraction, a compound or a tag such as <br />.
_WORD = re.compile(r"(?<![\w'’<-])[^\W\d_]+(?![\w'’-])")
_CONTEXT = 300  # characters on either side of a word, which holds any of GLUE's usual sentences whole


class Slot(NamedTuple):
    """A word that may be replaced, in its surroundings."""

    before: str
    word: str
    after: str


def augment_rows(
    rows: Sequence[Sequence[str]],
    first_row: int,
    candidates: Callable[[list[Slot]], list[list[str]]],
    copies: int,
    p: float,
    seed: int,
) -> Iterator[list[tuple[str, ...]]]:
    """Yields, for each row, up to `copies` new versions of each text, the other text staying as it is.

    `candidates` gives each slot's replacements, and `p` is the chance that a word is replaced. A row's
    versions depend on the seed and its position alone. None equals another, or the row itself.
    """
    words = {text: _replaceable(text) for row in rows for text in row}
    slots = [_slot(text, word) for text, found in words.items() for word in found]
    answers = iter(candidates(slots))
    options = {text: [(word, next(answers)) for word in found] for text, found in words.items()}
    for number, row in enumerate(rows, first_row):
        rng = random.Random(f"{seed} {number}")
        versions = dict.fromkeys(
            (*row[:side], _rewritten(text, options[text], p, rng), *row[side + 1 :])
            for side, text in enumerate(row)
            for _ in range(copies)
        )
        # A version that only changes a word's case would be the same text to most models.
        yield [version for version in versions if [*map(str.lower, version)] != [*map(str.lower, row)]]


def _replaceable(text: str) -> list[re.Match[str]]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # which takes a second, once

    return [word for word in _WORD.finditer(text) if word[0].lower() not in ENGLISH_STOP_WORDS]


def _slot(text: str, word: re.Match[str]) -> Slot:
    return Slot(text[max(0, word.start() - _CONTEXT) : word.start()], word[0], text[word.end() :][:_CONTEXT])


def _rewritten(
    text: str, options: list[tuple[re.Match[str], list[str]]], p: float, rng: random.Random
) -> str:
    pieces, done = [], 0
    for word, choices in options:
        if choices and rng.random() < p:
            new = choices[int(rng.random() * len(choices))]  # only `random` is the same in every Python
            pieces += [text[done : word.start()], new[0].upper() + new[1:] if word[0][0].isupper() else new]
            done = word.end()
    return "".join([*pieces, text[done:]])
