"""Finds the form of a model's answers."""

from collections.abc import Mapping
from typing import Any

from kdbench.schema import TaskKindName
from kdbench.tasks.kinds.answers.base import AnswerForm
from kdbench.tasks.kinds.answers.lists import Lists
from kdbench.tasks.kinds.answers.one_label import OneLabel
from kdbench.tasks.kinds.declarations import saved_list_kind
from kdbench.tasks.kinds.tables.catalog import READERS

_FORMS: dict[TaskKindName | None, AnswerForm] = {kind: Lists(reader) for kind, reader in READERS.items()}
_ONE_LABEL = OneLabel()  # it also opens the questions that `predict` finds spans for


def form_of_kind(kind: TaskKindName | None) -> AnswerForm:
    """Returns the form for a kind of task, or for an `AnswerForm.name`."""
    return _FORMS.get(kind, _ONE_LABEL)


def form_of_model(config: Mapping[str, Any]) -> AnswerForm:
    """Returns the form for the model whose config.json that is."""
    return form_of_kind(saved_list_kind(config))
