"""Finds the teacher that each planned student waits for, from its sweep's manifest."""

import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from kdbench.errors import UserError
from kdbench.runs.manifest import Manifest
from kdbench.runs.store import Store

_CHOOSING_A_TEACHER = ("task", "teacher", "max_train", "max_eval")  # besides the keys under `teacher.`


def blocked_students(
    store: Store, sweep: Manifest, failed: Collection[str]
) -> Iterator[tuple[str, list[str]]]:
    """Yields each student whose teacher is among `failed`, with that teacher or all that it may be."""
    if sweep.teachers is not None:
        yield from ((student, [teacher]) for student, teacher in sweep.teachers.items() if teacher in failed)
        return
    # An older manifest lists a stage's teachers just before it, and only their settings link the two.
    for before, stage in pairwise(sweep.stages):
        if (
            before.name != "teachers"
            or stage.role != "student"
            or not any(run in failed for run in before.runs)
        ):
            continue
        teachers = {run: _settings(store, sweep, run) for run in before.runs}
        for student in stage.runs:
            settings = sweep.fixed | sweep.settings.get(student, {})
            possible = [
                run for run, teacher_settings in teachers.items() if _agree(settings, teacher_settings)
            ]
            is_taught = settings.get("method") != "finetune" and settings.get("teacher") != "ready"
            if is_taught and possible and all(run in failed for run in possible):
                yield student, possible


def _settings(store: Store, sweep: Manifest, teacher: str) -> dict[str, Any]:
    given = {}
    with suppress(UserError, OSError, ValueError):
        record = store.run(teacher).result() or store.run(teacher).failure() or {}
        words = (word.partition("=") for word in shlex.split(record.get("command", "")))
        given = {key: value for key, _, value in words if key in _CHOOSING_A_TEACHER and key in sweep.axes}
    return given | sweep.settings.get(teacher, {})


def _agree(student: dict[str, Any], teacher: dict[str, Any]) -> bool:
    def text(value: Any) -> str:
        return "null" if value is None else str(value)

    return all(text(student[key]) == text(value) for key, value in teacher.items() if key in student)
