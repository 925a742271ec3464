"""What tagging and multi-label tasks share: an example's label is a list, and the rows come from a table."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kdbench.tasks.config import FileLayout, HubLayout
from kdbench.tasks.kinds.base import Predictions, StoredPredictions, TaskKind
from kdbench.tasks.kinds.tables.catalog import READERS
from kdbench.tasks.kinds.tables.reader import ListReader
from kdbench.tasks.kinds.tallies import Lists, score_lists, tallies
from kdbench.tasks.kinds.teachers.base import CheckedTeacher, Reading, ReadyHead, TeacherCheck
from kdbench.tasks.kinds.teachers.output_order import ListCheck
from kdbench.tasks.metrics import Array
from kdbench.tasks.readers.rows import Row, RowSource
from kdbench.tasks.split import Split
from kdbench.tasks.table.config import TableFile

if TYPE_CHECKING:
    from datasets import Dataset


class ListTask(TaskKind):
    """A task whose labels and predictions are lists, which `tallies.py` scores."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.labels or ()

    @property
    def reader(self) -> ListReader:
        return READERS[self.task.kind]

    @abstractmethod
    def class_tallies(self, labels: Lists, predictions: Lists) -> dict[str, Array]:
        """Returns the hits, the answers given and the true answers [3] of each label or type of entity."""

    @abstractmethod
    def marks(self, answers: Lists) -> Array:
        """Returns a 1 for each class that a row or a word has, [rows or words, C]."""

    @abstractmethod
    def _own_lists(self, split: Split) -> list[list[Any]]:
        """Returns the labels of a split that has them, in the form of predictions."""

    def read_file(self, layout: FileLayout, path: Path, labelled: bool) -> Iterator[Row]:
        raise NotImplementedError("only task=table makes a task of this kind")

    def read_hub(self, layout: HubLayout, rows: "Dataset", labelled: bool) -> Iterator[Row]:
        raise NotImplementedError("only task=table makes a task of this kind")

    def read_table(self, file: TableFile, classes: tuple[str, ...] | None, cache_dir: Path) -> RowSource:
        return self.reader.source(file, self.classes, cache_dir)

    def teacher_reading(self, head: ReadyHead, train: Split | None) -> Reading:
        notes = []
        if self.head.problem_type and not head.problem_type:
            notes.append(f"{head.checkpoint} states no problem_type. Its outputs are read through sigmoids.")
        if all(re.fullmatch(r"LABEL_\d+", name) for name in self.classes):
            notes.append(
                f"The outputs of {head.checkpoint} have no names, so its answers and the student's are "
                "LABEL_0 and so on. To get names, and scores of whole entities from tags, set "
                "teacher.labels, or --labels in compress."
            )
        return Reading(head.list_order(self.head), notes=tuple(notes))

    def _check_on_labels(self, teacher: CheckedTeacher) -> TeacherCheck:
        return ListCheck(teacher, self)

    def labelled_by(self, split: Split, predictions: Sequence[Any]) -> Split:
        return replace(split, teacher_lists=list(predictions))

    def compute_metrics(self, split: Split, predictions: Predictions) -> dict[str, float]:
        labels, metrics = (
            self.label_columns(split)["label"],
            self.task.metrics_of(split.teacher_lists is None),
        )
        return {name: score_lists(name, labels, predictions["prediction"]) for name in metrics}

    def label_columns(self, split: Split) -> dict[str, Any]:
        return {"label": split.teacher_lists or self._own_lists(split)}

    def restoration(self, student: Sequence[Any], teacher: Sequence[Any]) -> dict[str, float]:
        metric = self.reader.against_teacher(self.classes)
        hits, said, true = tallies(metric, teacher, student).sum((0, 2)).tolist()
        return {
            "agreement": float(
                np.mean([ours == theirs for ours, theirs in zip(student, teacher, strict=True)])
            ),
            "precision": hits / said if said else float(not true),
            "recall": hits / true if true else float(not said),
            "f1": score_lists(metric, teacher, student),
        }

    def distances(self, student: StoredPredictions, teacher: StoredPredictions) -> Array:
        return self.differences(teacher.predictions, student.predictions)

    def differences(self, reference: Lists, answers: Lists) -> Array:
        """Returns how many entities, labels or tags each answer misses or adds, [rows]."""
        hits, said, true = tallies(self.reader.against_teacher(self.classes), reference, answers).sum(2).T
        return np.asarray(said + true - 2 * hits)
