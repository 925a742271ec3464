"""Reads the rows of a user's table that models are scored on, and matches their labels to the outputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kdbench.assessment.names import NamedModel
from kdbench.errors import UserError
from kdbench.tasks.kinds.answers.base import AnswerForm, Examples, Rows
from kdbench.tasks.kinds.answers.catalog import form_of_kind
from kdbench.tasks.kinds.declarations import KINDS
from kdbench.tasks.table.columns import ColumnHints
from kdbench.tasks.table.config import Columns, DecimalMark, Location
from kdbench.tasks.table.task import Remarks


def read_rows(
    location: Location,
    hints: ColumnHints,
    models: Sequence[NamedModel],
    cache_dir: Path,
    needs_labels: bool = True,
    classes: tuple[str, ...] | None = None,
) -> Rows:
    """Reads a table. A run among `models` tells how many texts a row has, and their likely columns.

    Unless it `needs_labels`, a table without a label column is read as texts alone. `classes` are the
    names that the user gave to the outputs.
    """
    hints = replace(hints, like=trained_columns(models, hints))
    names = classes or (models[0].output_names if models else ())
    return _shared_form(models).read_rows(location, hints, cache_dir, needs_labels, names)


def match_labels(rows: Rows, classes: tuple[str, ...] | None, decimal: DecimalMark | None = None) -> Examples:
    """Reads the labels as `classes`, or without those as scores. Raises UserError at one that is neither."""
    if decimal and (classes or rows.cells is None):
        raise UserError("--decimal is for labels that are scores, and there are none. Leave it out.")
    remarks, scoring = Remarks([*rows.remarks.notes], [*rows.remarks.warnings]), rows.form.scoring(classes)
    labels = None if rows.cells is None else scoring.read_labels(rows, rows.cells, decimal, remarks)
    return Examples(rows, scoring, classes, labels, remarks)


def trained_columns(models: Sequence[NamedModel], hints: ColumnHints) -> Columns | None:
    """Returns the columns that the runs among the models were trained on, or None if there is no run."""
    tasks = [(model, task) for model in models if (task := model.task)]
    for model, task in tasks:
        if cause := KINDS[task.kind].why_not_evaluated:
            raise model.refusal(cause)
        if hints.text_pair and len(task.text_columns) == 1:
            raise UserError(f"--text-pair: {model.name} reads one text a row. Leave that flag out.")
        if len(task.text_columns) != len(tasks[0][1].text_columns):
            raise model.refusal(f"and {tasks[0][0].name} differ in their texts a row. Name two of one task.")
    if not tasks:
        return None
    task = tasks[0][1]
    layout = task.files or task.hub or task.tables["train"].columns
    return Columns(text=task.text_columns, label=layout.label)


def _shared_form(models: Sequence[NamedModel]) -> AnswerForm:
    """Returns the form of the models' answers. Raises UserError if they differ in it."""
    for model in models[1:]:
        if model.form != models[0].form:
            raise model.refusal(f"and {models[0].name} give different kinds of answer. Name two of one task.")
    return models[0].form if models else form_of_kind(None)
