"""The metrics, each as its benchmark defines it.

To add one, name it in `Metric` of `schema.py`, define it here, and list it for its kinds in
`kinds/declarations.py`. Reports test differences with its batched form in `report/stats/bootstrap.py`.
"""

import re
import string
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdbench.schema import Metric

Array = NDArray[Any]
MetricFunction = Callable[[Array, Array], float]  # (labels [rows], predictions [rows]) -> a fraction

# Those whose labels are the teacher's answers.
COMPUTED_AS: dict[str, Metric] = {"agreement": "accuracy", "teacher_correlation": "pearson"}

_PUNCTUATION = str.maketrans("", "", string.punctuation)


def score(metrics: Iterable[Metric], labels: Array, predictions: Array) -> dict[str, float]:
    """Returns the metrics of predicted classes or scores. A correlation with a constant counts as 0."""
    truth, predicted = labels.astype(np.float64), predictions.astype(np.float64)
    with warnings.catch_warnings(action="ignore"):
        return {name: float(np.nan_to_num(_metric(name)(truth, predicted))) for name in metrics}


def score_spans(
    answers: Iterable[Sequence[str]], predictions: Iterable[str], no_answer: bool
) -> dict[str, float]:
    """Returns SQuAD's F1 and exact match. Each question counts with its best gold answer.

    `no_answer` selects the rules of SQuAD 2.0.
    """
    exact, overlap = [], []
    for texts, prediction in zip(answers, predictions, strict=True):
        gold, words = [_words(text) for text in texts], _words(prediction)
        if no_answer:
            gold = [answer for answer in gold if answer] or [[]]
        exact.append(words in gold)
        overlap.append(
            max(_f1(words, answer) if answer else float(no_answer and not words) for answer in gold)
        )
    return {"f1": fmean(overlap), "exact_match": fmean(exact)}


def _metric(name: Metric) -> MetricFunction:
    name = COMPUTED_AS.get(name, name)
    # Accuracy needs no library, which spares most jobs a second of imports.
    return _accuracy if name == "accuracy" else _imported_metrics()[name]


def _accuracy(labels: Array, predicted: Array) -> float:
    return float(np.mean(labels == predicted))


@cache
def _imported_metrics() -> dict[Metric, MetricFunction]:
    from scipy import stats
    from sklearn import metrics

    return {
        "f1": partial(metrics.f1_score, zero_division=0),
        "macro_f1": partial(metrics.f1_score, average="macro", zero_division=0),
        "matthews": metrics.matthews_corrcoef,
        "pearson": lambda labels, predicted: (
            stats.pearsonr(labels, predicted).statistic if len(labels) > 1 else 0
        ),
        "spearman": lambda labels, predicted: stats.spearmanr(labels, predicted).statistic,
    }


def _words(text: str) -> list[str]:
    """Splits an answer into words, without letter case, punctuation and articles."""
    return re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def _f1(predicted: list[str], gold: list[str]) -> float:
    return 2 * (Counter(predicted) & Counter(gold)).total() / (len(predicted) + len(gold))
