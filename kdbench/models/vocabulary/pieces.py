"""The kinds of model in a tokenizer.json, and what each needs to go on splitting words with fewer tokens."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

_WORD_START = "▁"  # SentencePiece's mark for a space
_LATIN_1 = frozenset(map(chr, (*range(0x20, 0x7F), *range(0xA1, 0x100))))  # its printable characters
_FALLBACK_BYTES = frozenset(f"<0x{byte:02X}>" for byte in range(256))


class Pieces(ABC):
    """The `model` of a tokenizer.json: the tokens that words are split into, without the added ones."""

    def __init__(self, model: dict[str, Any], is_byte_level: bool) -> None:
        self._model, self._is_byte_level = model, is_byte_level

    @cached_property
    def tokens(self) -> dict[int, str]:
        """The tokens by id, the commonest first. Vocabularies are numbered in about that order."""
        return dict(sorted((index, token) for token, index in self._model["vocab"].items()))

    @cached_property
    def characters(self) -> dict[int, str]:
        """The character of each token that is a single one, at the start of a word or inside it."""
        return {index: text for index in self.tokens if len(text := self.text(index)) == 1}

    @property
    def last_fixed_id(self) -> int:
        """The highest id that transformers may take for granted when it loads the tokenizer, or -1."""
        return -1

    def text(self, index: int) -> str:
        """Returns a token without the mark of its place in a word."""
        return self.tokens[index]

    def essential(self) -> set[int]:
        """Returns the unknown token, and the characters of Latin-1 or all the bytes."""
        alphabet = (i for i, text in self.characters.items() if self._is_byte_level or text in _LATIN_1)
        return {*alphabet, *(i for i, token in self.tokens.items() if token == self._model.get("unk_token"))}

    def with_parts(self, index: int) -> set[int]:
        """Returns a token and the others without which the tokenizer would never give it."""
        return {index}

    @abstractmethod
    def renumbered(self, new_ids: Mapping[int, int]) -> dict[str, Any]:
        """Returns the `model` with only the tokens of `new_ids`, which maps old ids to new in their order."""

    def _vocabulary(self, new_ids: Mapping[int, int]) -> dict[str, int]:
        return {self.tokens[old]: new for old, new in new_ids.items() if old in self.tokens}


class WordPiece(Pieces):
    """BERT's kind. It takes the longest piece that fits, so a token needs no other."""

    def text(self, index: int) -> str:
        return self.tokens[index].removeprefix(self._model["continuing_subword_prefix"])

    def renumbered(self, new_ids: Mapping[int, int]) -> dict[str, Any]:
        return self._model | {"vocab": self._vocabulary(new_ids)}


class BytePairs(Pieces):
    """The kind of RoBERTa and GPT-2, which builds each token from bytes by merging pairs."""

    @cached_property
    def _ranks(self) -> dict[tuple[str, str], int]:
        return {(left, right): rank for rank, (left, right) in enumerate(self._model["merges"])}

    def with_parts(self, index: int) -> set[int]:
        """Runs the merges on the token's own bytes, since only one of those that could give it does.

        Inside a word it is built in the same steps, as no merge has crossed its edges.
        """
        symbols, built = list(self.tokens.get(index, "")), []
        while merges := [
            (self._ranks[pair], at) for at, pair in enumerate(pairwise(symbols)) if pair in self._ranks
        ]:
            _, at = min(merges)
            symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
            built.append(self._model["vocab"][symbols[at]])
        return {index, *built} if len(symbols) == 1 else {index}

    def renumbered(self, new_ids: Mapping[int, int]) -> dict[str, Any]:
        kept = self._vocabulary(new_ids)
        merges = [pair for pair in self._ranks if all(token in kept for token in (*pair, "".join(pair)))]
        return self._model | {"vocab": kept, "merges": merges}


class Unigram(Pieces):
    """XLM-RoBERTa's kind. It takes the split with the best score, which stays the best among fewer."""

    @cached_property
    def tokens(self) -> dict[int, str]:
        scored = self._model["vocab"]
        return {i: scored[i][0] for i in sorted(range(len(scored)), key=lambda i: -scored[i][1])}

    @property
    def last_fixed_id(self) -> int:
        unknown: int | None = self._model["unk_id"]  # XLMRobertaTokenizer says 3, whatever the file does
        return -1 if unknown is None else unknown

    def text(self, index: int) -> str:
        return self.tokens[index].removeprefix(_WORD_START)

    def essential(self) -> set[int]:
        needed = {_WORD_START, *(_FALLBACK_BYTES if self._model.get("byte_fallback") else ())}
        rarest = next(reversed(self.tokens))  # the unknown token's score is set below this one's
        return {rarest, *super().essential(), *(i for i, token in self.tokens.items() if token in needed)}

    def renumbered(self, new_ids: Mapping[int, int]) -> dict[str, Any]:
        return self._model | {"vocab": [self._model["vocab"][old] for old in new_ids if old in self.tokens]}


def pieces_of(description: dict[str, Any]) -> Pieces | None:
    """Returns the model of a parsed tokenizer.json, or None if it is of a kind that cannot be trimmed."""
    model = description["model"]
    is_byte_level = '"type": "ByteLevel"' in json.dumps(description["pre_tokenizer"])  # at any depth
    kinds: dict[str, type[Pieces]] = {"WordPiece": WordPiece, "Unigram": Unigram}
    if is_byte_level and not (model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")):
        kinds["BPE"] = BytePairs
    return kinds[model["type"]](model, is_byte_level) if model["type"] in kinds else None
