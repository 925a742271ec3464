"""Reads two models' stored predictions, and finds the examples on which they differ most."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from kdbench.errors import UserError
from kdbench.runs.analyses import Disagreement
from kdbench.runs.store import RunFolder
from kdbench.tasks.kinds.base import StoredPredictions, TaskKind
from kdbench.tasks.split import Split

_LONGEST_TEXT = 400  # characters


def read_predictions(kind: TaskKind, folder: RunFolder, prefix: str = "") -> StoredPredictions:
    """Returns a run's predictions for dev, or with the prefix `teacher_` its teacher's."""
    path = folder.predictions("dev")
    try:
        table = parquet.read_table(path, columns=[f"{prefix}prediction", f"{prefix}logits", "label"])
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read. Train the run again, with force=true.") from error
    predictions, logits, labels = (column.to_pylist() for column in table.columns)
    return StoredPredictions(predictions, kind.stored_logits(logits), labels)


def disagreements(
    kind: TaskKind, dev: Split, student: StoredPredictions, teacher: StoredPredictions, count: int
) -> list[Disagreement]:
    """Returns the `count` examples on which the two are furthest apart."""
    distances = kind.distances(student, teacher)
    rows = [int(row) for row in np.argsort(-distances, kind="stable")[:count] if distances[row] > 0]
    return [
        Disagreement(
            row=int(dev.rows[row]),
            texts=[_cut(text) for text in dev.table["texts"][row].as_py()],
            label=kind.describe_label(student.labels[row]),
            student=kind.describe_prediction(student, row),
            teacher=kind.describe_prediction(teacher, row),
            distance=float(distances[row]),
        )
        for row in rows
    ]


def _cut(text: str) -> str:
    return text[:_LONGEST_TEXT] + "…" * (len(text) > _LONGEST_TEXT)
