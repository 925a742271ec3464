"""Code outside `tasks/kinds/` reaches a kind only through that folder's interfaces."""

import ast
import re
from pathlib import Path
from typing import get_args

import pytest

import kdbench
from kdbench.schema import TaskKindName

SOURCE, KINDS = Path(kdbench.__file__).parent, "kdbench.tasks.kinds"
# The modules that serve every kind alike, and the few names that are taken from the others.
OPEN = {
    *("base", "catalog", "packed_answers", "resampling", "tables.task", "teachers.base"),
    *("answers.base", "answers.catalog", "answers.details", "answers.wording"),
    *("answers.measures.AGREEMENTS", "answers.measures.METRICS", "answers.measures.Measure"),
    *("declarations.KINDS", "declarations.infer_kind", "declarations.saved_thresholds"),
    *("classification.classification_head", "tallies.mean_f1"),
}
INTERFACES = {"TaskKind", "AnswerForm", "Scoring", "TeacherCheck"}
# `problem_type` says "regression" too, but of a saved model.
OF_A_MODEL = ".problem_type"


def faults(code):
    """Yields the line of each import from behind the interfaces, and of each test of which kind it is."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Import(names):
                is_fault = any(is_hidden(alias.name) for alias in names)
            case ast.ImportFrom(module, names):
                is_fault = any(is_hidden(f"{module}.{alias.name}") for alias in names)
            case ast.Compare(left, _, others):
                is_fault = any(map(names_a_kind, (left, *others))) and OF_A_MODEL not in ast.unparse(left)
            case ast.MatchValue(value):
                is_fault = names_a_kind(value)
            case ast.Call(ast.Name("isinstance" | "issubclass" | "hasattr" | "type"), [first, *rest]):
                asked = {name for part in rest for name in re.findall(r"\w+", ast.unparse(part))}
                is_fault = asked & INTERFACES or re.search(r"\.(kind|form|scoring)$", ast.unparse(first))
            case _:
                is_fault = False
        if is_fault:
            yield node.lineno


def is_hidden(name):
    inner = name.removeprefix(f"{KINDS}.")
    return inner != name and inner not in OPEN and inner.rpartition(".")[0] not in OPEN


def names_a_kind(node):
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return any(isinstance(item, ast.Constant) and item.value in get_args(TaskKindName) for item in items)


def test_nothing_outside_the_folder_asks_which_kind_it_has():
    outside = [path for path in SOURCE.rglob("*.py") if not path.is_relative_to(SOURCE / "tasks" / "kinds")]
    clue = re.compile("|".join(["kind", "scoring", r"\.form\b", *get_args(TaskKindName)]), re.IGNORECASE)
    found = [
        f"{path.relative_to(SOURCE)}:{line}"
        for path in outside
        if clue.search(code := path.read_text(encoding="utf-8"))
        for line in faults(code)
    ]
    assert len(outside) > 100
    assert found == []


@pytest.mark.parametrize(
    "code",
    [
        f"from {KINDS}.lists import ListTask",
        f"from {KINDS} import tagging",
        f"import {KINDS}.multilabel",
        f"from {KINDS}.tables.catalog import READERS",
        f"from {KINDS}.declarations import saved_list_kind",
        "a = 1 if task.kind == 'tokens' else 2",
        "a = name not in ('multilabel', 'span')",
        "match task.kind:\n    case 'regression': pass",
        "isinstance(value, Scoring)",
        "hasattr(data.kind, 'reader')",
        "type(run.kind).__name__",
    ],
)
def test_each_way_of_asking_is_found(code):
    assert len(list(faults(code))) == 1
