"""A word's nearest neighbours in a file of GloVe vectors."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from kdbench.errors import UserError

_MOST_WORDS = 100_000  # GloVe lists the commonest first, and the rest are mostly noise


class WordVectors:
    """The first `most_words` vectors of a GloVe file, scaled to unit length."""

    def __init__(self, path: Path, most_words: int = _MOST_WORDS) -> None:
        vectors: dict[str, np.ndarray] = {}
        number, width = 0, None
        try:
            with path.open(encoding="utf-8-sig") as file:
                for number, line in enumerate(islice(file, most_words), 1):  # noqa: B007
                    word, _, numbers = line.strip().replace("\t", " ").partition(" ")
                    if word.isalpha():  # which also passes over a header, and entries such as ". . ."
                        vector = np.array(numbers.split(), dtype=np.float32)
                        width = width or len(vector)
                        if len(vector) != width or not np.isfinite(vector).all() or not vector.any():
                            raise ValueError(f"{word!r} has no usable vector of {width} numbers")
                        vectors.setdefault(word.lower(), vector / np.linalg.norm(vector))
            if len(vectors) < 2:
                raise ValueError("it has fewer than two words")
        except (OSError, ValueError) as error:
            where = f", line {number}" if number and not isinstance(error, UnicodeError) else ""
            raise UserError(
                f"augmentation.glove: cannot read {path}{where} ({error}). "
                "Name an unpacked UTF-8 file with a word and its numbers on each line."
            ) from error
        self._words, self._vectors = list(vectors), np.stack(list(vectors.values()))  # [words, D]
        self._rows = {word: row for row, word in enumerate(self._words)}

    def neighbours(self, words: Sequence[str], count: int) -> list[list[str]]:
        """Returns each word's `count` neighbours by cosine, the nearest first.

        A word that the file lacks has none.
        """
        found = {word: self._nearest(word, count) for word in set(map(str.lower, words))}
        return [found[word.lower()] for word in words]

    def _nearest(self, word: str, count: int) -> list[str]:
        if (row := self._rows.get(word)) is None:
            return []
        distances = -(self._vectors @ self._vectors[row])
        distances[row] = np.inf
        count = min(count, len(distances) - 1)
        nearest = np.argpartition(distances, count)[:count]
        return [self._words[other] for other in sorted(nearest, key=lambda other: (distances[other], other))]
