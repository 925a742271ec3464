"""Decodes the logits of a question's windows into its answer."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import softmax

from kdbench.tasks.config import SpanOptions


class _Span(NamedTuple):
    start_logit: float
    end_logit: float
    characters: slice

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


def decode_spans(
    options: SpanOptions, contexts: Iterable[str], windows: pa.Table, logits: NDArray[Any]
) -> dict[str, Any]:
    """Returns each question's answer, with its `logits`, its `probability` and the `n_best` answers.

    The argument `logits` is [tokens, 2], the windows' real tokens end to end. An example's `logits` are its
    best span's start and end logit, and the score of giving no answer.
    """
    columns: dict[str, list[Any]] = {"prediction": [], "logits": [], "probability": [], "n_best": []}
    by_example = groupby(_scored_windows(options, windows, logits), key=lambda window: window[0])
    for context, (_, group) in zip(contexts, by_example, strict=True):
        _, nulls, found = zip(*group, strict=True)
        by_text: dict[str, _Span] = {}
        for span in sorted((span for spans in found for span in spans), key=lambda span: -span.score):
            if (text := context[span.characters].strip()) and len(by_text) < options.n_best:
                by_text.setdefault(text, span)
        # Any window without the answer says "none", so only the one that says it least counts.
        null = min(nulls)
        best = next(iter(by_text.values()), _Span(-np.inf, -np.inf, slice(0)))
        scores = {text: span.score for text, span in by_text.items()}
        if options.no_answer or not scores:
            scores[""] = null - options.null_threshold
        ranked = sorted(scores, key=lambda text: -scores[text])
        columns["prediction"].append(ranked[0])
        columns["logits"].append([best.start_logit, best.end_logit, null])
        columns["probability"].append(float(softmax(list(scores.values())).max()))
        columns["n_best"].append(ranked[: options.n_best])
    return columns


def _scored_windows(
    options: SpanOptions, windows: pa.Table, logits: NDArray[Any]
) -> Iterator[tuple[int, float, list[_Span]]]:
    """Yields each window's example, its score for no answer, and its best spans."""
    position = 0
    for window in (row for batch in windows.to_batches(256) for row in batch.to_pylist()):
        window_logits = logits[position : position + len(window["ids"])]
        starts, ends = window["starts"], window["ends"]
        position += len(window_logits)
        start, end = window_logits[window["context_at"] :][: len(starts)].T  # each [context tokens]
        firsts, lasts = (np.argsort(-side, kind="stable")[: options.n_best] for side in (start, end))
        lengths = lasts - firsts[:, None] + 1  # [n_best, n_best]
        rows, columns = np.nonzero((lengths >= 1) & (lengths <= options.max_answer_length))
        spans = [
            _Span(float(start[first]), float(end[last]), slice(starts[first], ends[last]))
            for first, last in zip(firsts[rows], lasts[columns], strict=True)
        ]
        yield window["example"], float(window_logits[0].sum()), spans
