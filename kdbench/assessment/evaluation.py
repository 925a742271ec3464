"""Scores a model, and its teacher, on a table's examples."""

import numpy as np
import torch

from kdbench.assessment.classifiers import Classifier
from kdbench.assessment.intervals import Distribution, bootstrap
from kdbench.assessment.results import Evaluation, NotableRow, Scored
from kdbench.assessment.running import LoadedClassifier
from kdbench.tasks.kinds.answers.base import Examples
from kdbench.tasks.kinds.answers.details import Breakdown
from kdbench.tasks.metrics import Array


def evaluate(
    examples: Examples, model: Classifier, teacher: Classifier | None, device: torch.device, top: int = 10
) -> Evaluation:
    """Scores a model, and its teacher, on the examples. Both need their classes, in any order.

    `top` is the number of notable rows.
    """
    classes, labels, scoring = examples.classes, examples.labels, examples.scoring
    classifiers = [model, teacher] if teacher else [model]
    for classifier in classifiers:
        classifier.order(classes)
    # Both are loaded first, so that a refusal of the teacher does not wait for the model's pass.
    loaded = [LoadedClassifier.load(classifier, examples, device) for classifier in classifiers]
    answers, truncated = zip(*(scoring.answers(each, examples) for each in loaded), strict=True)

    measures = scoring.measures
    metrics = [
        {} if labels is None else {name: bootstrap(one, labels, own) for name, one in measures.items()}
        for own in answers
    ]
    taught = scoring.decode(answers[1]) if teacher else None
    references = (taught if labels is None else labels, labels)
    scored = [
        _scored(examples, *parts)
        for parts in zip(classifiers, answers, truncated, metrics, references, strict=False)
    ]
    differences, agreement = {}, {}
    if taught is not None:
        differences = {name: (own - metrics[1][name]).estimate for name, own in metrics[0].items()}
        agreement = {
            name: bootstrap(measure, taught, answers[0]).estimate
            for name, measure in scoring.agreement_measures.items()
        }
    return Evaluation(
        file=examples.rows.scan.name,
        unit=examples.rows.scan.unit,
        rows=len(examples.rows.texts),
        labelled=labels is not None,
        classes=classes,
        model=scored[0],
        teacher=scored[1] if teacher else None,
        differences=differences,
        agreement=agreement,
        notable_rows=_notable_rows(examples, answers[0], answers[1] if teacher else None, top),
        notes=examples.remarks.notes,
        warnings=examples.remarks.warnings,
        lists=examples.rows.form.name,
    )


def _scored(
    examples: Examples,
    classifier: Classifier,
    answers: Array,
    truncated: int,
    metrics: dict[str, Distribution],
    reference: Array | None,
) -> Scored:
    details = Breakdown() if reference is None else examples.scoring.breakdown(examples, reference, answers)
    return Scored(
        name=classifier.named.name,
        version=classifier.named.source.version,
        max_length=classifier.max_length,
        truncated_share=truncated / len(answers),
        reading=_reading(classifier),
        metrics={name: found.estimate for name, found in metrics.items()},
        per_class=details.per_class,
        confusion=details.confusion,
        reliability=details.reliability,
    )


def _notable_rows(examples: Examples, answers: Array, teacher: Array | None, count: int) -> list[NotableRow]:
    """Returns the rows where the two are furthest apart, or without a teacher the worst errors."""
    scoring, labels = examples.scoring, examples.labels
    if teacher is None:
        assert labels is not None
        sizes = scoring.errors(examples, labels, answers)
    else:
        sizes = scoring.disagreements(examples, teacher, answers)
    return [
        NotableRow(
            number=examples.rows.numbers[row],
            texts=list(map(str, examples.rows.texts[row])),
            label=None if labels is None else scoring.describe_label(examples, labels[row]),
            model=scoring.describe_answer(examples, answers[row]),
            teacher=None if teacher is None else scoring.describe_answer(examples, teacher[row]),
        )
        for row in np.argsort(-sizes, kind="stable")[:count]
        if sizes[row] > 0
    ]


def _reading(classifier: Classifier) -> str | None:
    """Returns a note on how a single output is read, where that is not as a plain score."""
    name = classifier.named.name
    if classifier.classes and classifier.outputs == 1:
        return f"The one output of {name} is read as the log-odds of {classifier.classes[1]!r}."
    if classifier.gives_sigmoid:
        return f"The output of {name} goes through a sigmoid, as its config says, to give scores from 0 to 1."
    return None
