"""Cuts each question's context into overlapping windows that together cover all of it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from kdbench.tasks.config import SpanOptions
from kdbench.tasks.tokenization import TOKEN_COLUMNS, SplitTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Beside the tokens: a window's example; where its context begins, and each context token's characters;
# and the answer's first and last token, which are 0 if the window does not hold it whole.
_WINDOW_COLUMNS = {
    "example": pa.int64(),
    "context_at": pa.int32(),
    "starts": pa.list_(pa.int32()),
    "ends": pa.list_(pa.int32()),
    "answer": pa.list_(pa.int64(), 2),
}


@dataclass(frozen=True)
class WindowTokenizer(SplitTokenizer):
    """Tokenises questions, with one input for each window of a question's context."""

    options: SpanOptions

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema(TOKEN_COLUMNS | _WINDOW_COLUMNS)

    @property
    def _settings(self) -> tuple[Any, ...]:
        return self.options.stride, self.options.max_question_length

    def _columns(self, examples: dict[str, list[Any]], first_example: int) -> dict[str, list[Any]]:
        windows = list(
            _WindowCutter(self.tokenizer, self.max_length, self.options).cut(examples, first_example)
        )
        return {name: [window[name] for window in windows] for name in self._schema.names}


class _WindowCutter:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", max_length: int, options: SpanOptions) -> None:
        self._tokenizer, self._options = tokenizer, options
        # The special tokens before, between and after two texts, as this tokenizer places them.
        probe = tokenizer("a", "b")
        sides = probe.sequence_ids()
        question, context = ([at for at, side in enumerate(sides) if side == which] for which in (0, 1))
        self._gaps = slice(question[0]), slice(question[-1] + 1, context[0]), slice(context[-1] + 1, None)
        self._ids, self._types = probe["input_ids"], probe.get("token_type_ids")
        self._sides = question[0], context[0]
        self._room = max_length - sides.count(None)

    def cut(self, examples: dict[str, list[Any]], first_example: int) -> Iterator[dict[str, Any]]:
        """Yields the windows of `examples`, a batch of a split's rows."""
        questions, contexts = (
            self._tokenizer(
                list(side), add_special_tokens=False, return_offsets_mapping=True, truncation=False
            )
            for side in zip(*examples["texts"], strict=True)
        )
        for index, answers in enumerate(examples["answers"]):
            whole = questions["input_ids"][index]
            question = whole[: min(self._options.max_question_length, self._room // 2)]
            ids, offsets = contexts["input_ids"][index], contexts["offset_mapping"][index]
            starts, ends = [start for start, _ in offsets], [end for _, end in offsets]
            first, last = _tokens_of(answers[0], starts, ends) if answers else (-1, -1)
            context_at = len(self._ids[self._gaps[0]]) + len(question) + len(self._ids[self._gaps[1]])
            room = self._room - len(question)
            # At most half a window, so that short windows still overlap.
            step = min(self._options.stride, max(1, room // 2))
            for begin in range(0, max(len(ids) - room, 0) + step, step):
                window = slice(begin, begin + room)
                holds_answer = begin <= first <= last < window.stop
                yield {
                    "ids": self._joined(self._ids, question, ids[window]),
                    "types": self._types_of(len(question), len(ids[window])),
                    "truncated": len(question) < len(whole),
                    "example": first_example + index,
                    "context_at": context_at,
                    "starts": starts[window],
                    "ends": ends[window],
                    "answer": [context_at + token - begin if holds_answer else 0 for token in (first, last)],
                }

    def _joined(self, template: list[int], question: list[int], context: list[int]) -> list[int]:
        before, between, after = (template[gap] for gap in self._gaps)
        return [*before, *question, *between, *context, *after]

    def _types_of(self, question: int, context: int) -> list[int] | None:
        if self._types is None:
            return None
        first, second = (self._types[at] for at in self._sides)
        return self._joined(self._types, [first] * question, [second] * context)


def _tokens_of(answer: dict[str, Any], starts: list[int], ends: list[int]) -> tuple[int, int]:
    """Returns the first and the last token that overlap the answer's characters."""
    text = answer["text"]
    begin, end = answer["start"] + len(text) - len(text.lstrip()), answer["start"] + len(text.rstrip())
    return bisect_right(ends, begin), bisect_left(starts, end) - 1
