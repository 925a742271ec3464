"""How a student's stored answers stand to its teacher's: the restoration rate, and where they differ most."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy import special, stats
from sklearn import metrics

from kdbench.errors import UserError
from kdbench.runs.analyses import Disagreement
from kdbench.runs.store import RunFolder
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.scoring import Array
from kdbench.tasks.spans import score_spans
from kdbench.tasks.split import Split

_LONGEST_TEXT = 400  # characters


@dataclass(frozen=True)
class StoredAnswers:
    """One model's, on dev."""

    predictions: list[Any]
    logits: Array  # [rows, C]
    labels: list[Any]

    @classmethod
    def read(cls, folder: RunFolder, prefix: str = "") -> "StoredAnswers":
        path = folder.predictions("dev")
        try:
            table = parquet.read_table(path, columns=[f"{prefix}prediction", f"{prefix}logits", "label"])
        except (OSError, pa.ArrowException) as error:
            raise UserError(f"{path} cannot be read. Train the run again, with force=true.") from error
        predictions, logits, labels = (column.to_pylist() for column in table.columns)
        return cls(predictions, np.array(logits, dtype=np.float64), labels)


def restoration(task: TaskConfig, student: StoredAnswers, teacher: StoredAnswers) -> dict[str, float]:
    """FSD 5.2.1: the student's scores if the teacher's predictions were the truth."""
    ours, theirs = student.predictions, teacher.predictions
    if task.span:
        return score_spans(([answer] for answer in theirs), ours, no_answer=True)
    with warnings.catch_warnings(action="ignore"):  # of constant predictions
        if task.labels is None:
            return {
                "pearson": float(np.nan_to_num(stats.pearsonr(theirs, ours).statistic)) if ours[1:] else 0
            }
        average = "binary" if len(task.labels) == 2 else "macro"
        # With no positive on either side the student has missed nothing, and added nothing.
        rates = metrics.precision_recall_fscore_support(
            theirs, ours, average=average, zero_division=float(ours == theirs)
        )
    found = dict(zip(("precision", "recall", "f1"), map(float, rates[:3]), strict=True))
    return {"agreement": float(metrics.accuracy_score(theirs, ours)), **found}


def disagreements(
    task: TaskConfig, dev: Split, student: StoredAnswers, teacher: StoredAnswers, count: int
) -> list[Disagreement]:
    distances = _distances(task, student, teacher)
    rows = [int(row) for row in np.argsort(-distances, kind="stable")[:count] if distances[row] > 0]
    return [
        Disagreement(
            row=int(dev.rows[row]),
            texts=[_cut(text) for text in dev.table["texts"][row].as_py()],
            label=_spelled(task, student.labels[row]),
            student=_answer(task, student, row),
            teacher=_answer(task, teacher, row),
            distance=float(distances[row]),
        )
        for row in rows
    ]


def _distances(task: TaskConfig, student: StoredAnswers, teacher: StoredAnswers) -> Array:
    """Total variation between the class probabilities, the gap between scores, or 1 - F1 between answers."""
    if task.span:
        pairs = zip(student.predictions, teacher.predictions, strict=True)
        return np.array([1 - score_spans([[theirs]], [ours], no_answer=True)["f1"] for ours, theirs in pairs])
    if task.labels is None:
        return np.asarray(np.abs(student.logits - teacher.logits)[:, 0])
    return np.asarray(
        np.abs(special.softmax(student.logits, 1) - special.softmax(teacher.logits, 1)).sum(1) / 2
    )


def _answer(task: TaskConfig, answers: StoredAnswers, row: int) -> str:
    confidence = f" ({special.softmax(answers.logits[row]).max():.0%})" if task.labels else ""
    return _spelled(task, answers.predictions[row]) + confidence


def _spelled(task: TaskConfig, answer: Any) -> str:
    if task.span:
        return (answer if isinstance(answer, str) else next(iter(answer), "")) or "(no answer)"
    if task.labels:
        return task.labels[int(answer)]
    return f"{answer:.3g}" if 0 < abs(answer) < 0.1 else f"{answer:.2f}"


def _cut(text: str) -> str:
    return text[:_LONGEST_TEXT] + "…" * (len(text) > _LONGEST_TEXT)
