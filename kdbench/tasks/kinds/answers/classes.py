"""Scores answers that are the probabilities [E, C] of classes, against class ids [E]."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kdbench.errors import UserError
from kdbench.tasks.kinds.answers.base import AnsweringModel, Examples, Rows, Scoring
from kdbench.tasks.kinds.answers.details import Answer, Breakdown, ClassScores, Confusion, ReliabilityBin
from kdbench.tasks.kinds.answers.measures import BINS, OF_CLASSES, Measure, confidence_bins, decode
from kdbench.tasks.kinds.answers.wording import ids_note, listed
from kdbench.tasks.metrics import Array
from kdbench.tasks.table.config import DecimalMark
from kdbench.tasks.table.labels import class_name
from kdbench.tasks.table.rows import ClassIds
from kdbench.tasks.table.task import Remarks

if TYPE_CHECKING:
    from kdbench.features import HeadSpec
    from kdbench.tasks.kinds.base import Predictions


@dataclass(frozen=True)
class ClassScoring(Scoring):
    """The scoring of a softmax over the classes, or of one output that is the log-odds of the second."""

    classes: tuple[str, ...]
    worst_errors = "most confident"

    def read_labels(
        self, rows: Rows, cells: list[str], decimal: DecimalMark | None, remarks: Remarks
    ) -> Array:
        ids = _class_ids(rows, self.classes, remarks)
        return np.array([ids[cell] for cell in cells])

    def head(self, examples: Examples) -> "HeadSpec":
        from kdbench.tasks.kinds.classification import classification_head  # loads torch

        return classification_head(self.classes)

    def require_training(self, model: AnsweringModel) -> None:
        class_of = np.argsort(model.order) if model.outputs > 1 else np.array([1])  # of each output
        model.require_trained_head(lambda labels: labels[:, None] == class_of)

    def answers(self, model: AnsweringModel, examples: Examples) -> tuple[Array, int]:
        from scipy.special import softmax

        logits, truncated = model.text_logits()
        if model.outputs == 1:
            logits = np.concatenate([np.zeros_like(logits), logits], 1)
        return softmax(logits, 1)[:, model.order], truncated

    def answers_in(self, predictions: "Predictions") -> Array:
        return np.asarray(predictions["logits"])

    def decode(self, answers: Array) -> Array:
        return decode(answers)

    @property
    def measures(self) -> dict[str, Measure]:
        return {name: each for name, each in OF_CLASSES.items() if name != "f1" or len(self.classes) == 2}

    @property
    def agreement_measures(self) -> dict[str, Measure]:
        return {"agreement": OF_CLASSES["accuracy"]}

    @property
    def agreement_meaning(self) -> str:
        return "the share of rows that the two give the same class"

    def breakdown(self, examples: Examples, reference: Array, answers: Array) -> Breakdown:
        return Breakdown(
            _per_class(self.classes, reference, decode(answers)),
            _confusion(self.classes, reference, decode(answers)),
            [] if examples.labels is None else _reliability(examples.labels, answers),
        )

    def errors(self, examples: Examples, labels: Array, answers: Array) -> Array:
        return np.asarray(answers.max(1) * (decode(answers) != labels))

    def disagreements(self, examples: Examples, teacher: Array, answers: Array) -> Array:
        """Returns twice the total variation. Another class comes before any gap in confidence."""
        return np.asarray(np.abs(answers - teacher).sum(1) + 2 * (decode(answers) != decode(teacher)))

    def describe_label(self, examples: Examples, label: Any) -> str:
        return self.classes[int(label)]

    def describe_answer(self, examples: Examples, answer: Any) -> Answer:
        return Answer(prediction=self.classes[answer.argmax()], confidence=float(answer.max()))


def _class_ids(rows: Rows, classes: tuple[str, ...], remarks: Remarks) -> dict[str, int]:
    """Returns the class id of each different label: by its name, or else as an output's index."""
    by_name, indices = ClassIds(classes), {str(index): index for index in range(len(classes))}
    named = {cell: by_name.get(cell) for cell in rows.first_seen}
    # Beside classes such as 1 to 5, a 0 read as an index would fall together with the 1.
    clashes = any(
        index is not None and indices.get(class_name(cell), index) != index for cell, index in named.items()
    )
    ids = {}
    for cell, index in named.items():
        if index is None and (clashes or class_name(cell) not in indices):
            raise UserError(
                f"{rows.scan.place} {rows.first_seen[cell]}: the label {cell[:40]!r} in the column "
                f"{rows.scan.columns.label!r} is none of the model's classes, {listed(classes)}. Mend it, "
                "name the model's outputs in order with --labels, or name another column with --label."
                + " With --against, --unlabeled takes no column as the label."
                * (rows.key == "FILE")
            )
        ids[cell] = indices[class_name(cell)] if index is None else int(index)
    if counted := sorted({ids[cell] for cell, index in named.items() if index is None}):
        remarks.notes.append(ids_note(counted, classes))
    return ids


def _per_class(classes: tuple[str, ...], reference: Array, predicted: Array) -> list[ClassScores]:
    from sklearn.metrics import precision_recall_fscore_support  # takes a second to import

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


def _confusion(classes: tuple[str, ...], reference: Array, predicted: Array) -> list[Confusion]:
    cells = Counter(zip(reference.tolist(), predicted.tolist(), strict=True))
    return [
        Confusion(reference=classes[true], predicted=classes[said], rows=rows)
        for (true, said), rows in cells.most_common()
    ]


def _reliability(labels: Array, answers: Array) -> list[ReliabilityBin]:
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
