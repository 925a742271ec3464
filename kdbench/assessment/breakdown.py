"""An evaluation's details: by class, by confidence and by row.

Answers are probabilities [E, C], or scores [E, 1].
"""

from collections import Counter

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from kdbench.assessment.examples import Examples
from kdbench.assessment.measures import BINS, confidence_bins, decode
from kdbench.assessment.results import Answer, ClassScores, Confusion, Label, NotableRow, ReliabilityBin
from kdbench.tasks.metrics import Array


def per_class(classes: tuple[str, ...], reference: Array, predicted: Array) -> list[ClassScores]:
    *rates, support = precision_recall_fscore_support(
        reference, predicted, labels=np.arange(len(classes)), zero_division=np.nan
    )
    precision, recall, f1 = ([None if np.isnan(rate) else float(rate) for rate in row] for row in rates)
    said = np.bincount(predicted, minlength=len(classes))
    return [
        ClassScores(
            name=name,
            precision=precision[at],
            recall=recall[at],
            f1=f1[at],
            support=int(support[at]),
            predicted=int(said[at]),
        )
        for at, name in enumerate(classes)
    ]


def confusion(classes: tuple[str, ...], reference: Array, predicted: Array) -> list[Confusion]:
    cells = Counter(zip(reference.tolist(), predicted.tolist(), strict=True))
    return [
        Confusion(reference=classes[true], predicted=classes[said], rows=rows)
        for (true, said), rows in cells.most_common()
    ]


def reliability(labels: Array, answers: Array) -> list[ReliabilityBin]:
    """Returns the bins of confidence that hold a row."""
    bins, confidence, is_right = confidence_bins(answers), answers.max(1), decode(answers) == labels
    return [
        ReliabilityBin(
            low=at / BINS,
            high=(at + 1) / BINS,
            rows=int(np.sum(bins == at)),
            confidence=float(confidence[bins == at].mean()),
            accuracy=float(is_right[bins == at].mean()),
        )
        for at in np.unique(bins).tolist()
    ]


def notable_rows(examples: Examples, answers: Array, teacher: Array | None, count: int) -> list[NotableRow]:
    """Returns the rows where the two are furthest apart, or without a teacher the worst errors."""
    classes, labels, predicted = examples.classes, examples.labels, decode(answers)
    if teacher is not None:
        sizes = np.abs(answers - teacher).sum(1)  # for classes, twice the total variation
        if classes:
            sizes += 2 * (predicted != decode(teacher))  # another class comes before any gap in confidence
    else:
        sizes = answers.max(1) * (predicted != labels) if classes else np.abs(predicted - labels)

    def label(value: float) -> Label:
        return classes[int(value)] if classes else float(value)

    def answer(of_row: Array) -> Answer:
        confidence = float(of_row.max()) if classes else None
        return Answer(prediction=label(decode(of_row[None])[0]), confidence=confidence)

    return [
        NotableRow(
            number=examples.rows.numbers[row],
            texts=examples.rows.texts[row],
            label=None if labels is None else label(labels[row]),
            model=answer(answers[row]),
            teacher=None if teacher is None else answer(teacher[row]),
        )
        for row in np.argsort(-sizes, kind="stable")[:count]
        if sizes[row] > 0
    ]
