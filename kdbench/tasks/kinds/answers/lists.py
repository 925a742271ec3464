"""Answers that are lists, of tags or of labels. They are held as an array [E] of lists."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from kdbench.schema import TaskKindName
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.kinds.answers.base import AnswerForm, AnsweringModel, Examples, Rows, Scoring
from kdbench.tasks.kinds.answers.details import Answer, Breakdown, ClassScores
from kdbench.tasks.kinds.answers.measures import Measure, of_lists
from kdbench.tasks.kinds.answers.wording import ids_note, listed
from kdbench.tasks.kinds.tables.reader import ListReader, Request, Survey, class_ids
from kdbench.tasks.metrics import Array
from kdbench.tasks.table.columns import ColumnHints
from kdbench.tasks.table.config import Columns, DecimalMark, Location
from kdbench.tasks.table.rows import ClassIds, TableScan
from kdbench.tasks.table.sheet import Sheet
from kdbench.tasks.table.task import Remarks

if TYPE_CHECKING:
    from kdbench.features import HeadSpec
    from kdbench.tasks.kinds.base import Predictions
    from kdbench.tasks.kinds.lists import ListTask


@dataclass(frozen=True)
class Lists(AnswerForm):
    """The form of the kind whose tables `reader` reads."""

    reader: ListReader

    @property
    def name(self) -> TaskKindName:
        return self.reader.kind

    @property
    def task_keys(self) -> dict[str, Any]:
        return {"task.kind": self.reader.kind}

    def open(self, location: Location, hints: ColumnHints, cache_dir: Path) -> tuple[Sheet, Columns]:
        sheet = self.reader.open(location, hints.names, cache_dir)
        return sheet, self.reader.lay_out(sheet, location, Request(hints))[0]

    def texts(self, cells: Sequence[Any]) -> list[str]:
        return self.reader.texts(cells)

    def scan(self, location: Location, hints: ColumnHints, cache_dir: Path) -> TableScan:
        return self.reader.survey(location, Request(hints), cache_dir).scan

    def read_rows(
        self,
        location: Location,
        hints: ColumnHints,
        cache_dir: Path,
        needs_labels: bool,
        names: tuple[str, ...],
    ) -> Rows:
        request = Request(replace(hints, by_name_only=not needs_labels), not needs_labels, names)
        location = location.model_copy(update={"has_no_labels": not needs_labels})
        survey, remarks = self.reader.survey(location, request, cache_dir), Remarks()
        remarks.on(location.key, survey.scan, survey.file.lists.columns if survey.file.lists else ())
        examples = list(self.reader.examples(survey.file, cache_dir))
        if any(example.has_ids for example in examples) and not survey.scan.declared_classes:
            remarks.notes.append(ids_note(range(len(names)), names))
        numbers, texts = [example.number for example in examples], [example.texts for example in examples]
        cells = [json.dumps(example.names) for example in examples] if survey.scan.columns.label else None
        return Rows(self, survey.file, survey.scan, numbers, texts, cells, survey.first_seen, remarks)

    def scoring(self, classes: tuple[str, ...] | None) -> Scoring:
        assert classes
        return ListScoring(self.reader, classes)


@dataclass(frozen=True)
class ListScoring(Scoring):
    """The scoring of lists, which the model's kind decodes and tallies as in a run."""

    reader: ListReader
    classes: tuple[str, ...]

    def read_labels(
        self, rows: Rows, cells: list[str], decimal: DecimalMark | None, remarks: Remarks
    ) -> Array:
        classes, known = self.classes, ClassIds(self.classes)
        remedy = f"is none of the model's, {listed(classes)}. Mend it, or name the outputs with --labels."
        remedy += " With --against, --unlabeled reads no labels." * (rows.key == "FILE")
        Survey(rows.file, rows.scan, rows.first_seen).require_known(classes, self.reader.noun, remedy)
        ids = (class_ids(json.loads(cell), known, rows.scan.name) for cell in cells)
        return _as_rows([self.reader.as_answer(of_row, classes) for of_row in ids])

    def head(self, examples: Examples) -> "HeadSpec":
        return self._kind(examples).head

    def require_training(self, model: AnsweringModel) -> None:
        model.require_trained_biases()

    def answers(self, model: AnsweringModel, examples: Examples) -> tuple[Array, int]:
        predictions, truncated = model.predictions(self._kind(examples))
        return _as_rows(predictions), truncated

    def answers_in(self, predictions: "Predictions") -> Array:
        return _as_rows(predictions["prediction"])

    def decode(self, answers: Array) -> Array:
        return answers

    @property
    def measures(self) -> dict[str, Measure]:
        return {name: of_lists(name) for name in self.reader.metrics(self.classes)}

    @property
    def agreement_measures(self) -> dict[str, Measure]:
        return {"agreement": of_lists(self.reader.against_teacher(self.classes))}

    @property
    def agreement_meaning(self) -> str:
        return f"the model's {self.reader.metrics(self.classes)[0]} if the teacher's answers were the labels"

    def breakdown(self, examples: Examples, reference: Array, answers: Array) -> Breakdown:
        """Returns the scores of each label, or of each type of entity."""
        found = self._kind(examples).class_tallies(reference, answers)
        return Breakdown([_class_scores(name, *tally.tolist()) for name, tally in found.items()])

    def errors(self, examples: Examples, labels: Array, answers: Array) -> Array:
        return self._kind(examples).differences(labels, answers)

    def disagreements(self, examples: Examples, teacher: Array, answers: Array) -> Array:
        return self.errors(examples, teacher, answers)

    def describe_label(self, examples: Examples, label: Any) -> str:
        return self._kind(examples).describe_label(label)

    def describe_answer(self, examples: Examples, answer: Any) -> Answer:
        return Answer(prediction=self.describe_label(examples, answer), confidence=None)

    def _kind(self, examples: Examples) -> "ListTask":
        from kdbench.tasks.kinds.catalog import kind_of  # loads torch

        rows, classes = examples.rows, self.classes
        metrics = self.reader.metrics(classes) if rows.cells else (self.reader.against_teacher(classes),)
        task = TaskConfig(name="table", labels=classes, metrics=metrics, tables={"train": rows.file})
        return cast("ListTask", kind_of(task))


def _as_rows(lists: Sequence[Sequence[Any]]) -> Array:
    """Returns an array [E] whose items are these lists, so that it can be indexed as class ids are."""
    return np.fromiter(lists, dtype=object, count=len(lists))


def _class_scores(name: str, hits: int, said: int, true: int) -> ClassScores:
    return ClassScores(
        name=name,
        precision=hits / said if said else None,
        recall=hits / true if true else None,
        f1=2 * hits / (said + true) if said + true else None,
        support=true,
        predicted=said,
    )
