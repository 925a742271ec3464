"""Resolves a point and checks its values. A refusal names the key that the user gave."""

import shlex
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from kdbench.errors import UserError, did_you_mean
from kdbench.escaping import override
from kdbench.sweep.compose import interpolation
from kdbench.sweep.compose.axes import format_value
from kdbench.sweep.compose.composer import RawConfig, explained, value_at
from kdbench.sweep.compose.config import Config
from kdbench.sweep.compose.knobs import references
from kdbench.sweep.compose.names import TEXT_KEYS
from kdbench.sweep.compose.points import Point
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.table.config import TableTask

Model = TypeVar("Model", bound=BaseModel)

_PLAIN_WORDS = {
    "float": "should be a number",
    "int": "should be a whole number",
    "bool": "should be true or false",
}
_PLAIN_WORDS |= dict.fromkeys(["tuple", "list", "is"], "should be a list")
_PLAIN_WORDS |= dict.fromkeys(["model", "dict"], "should hold keys of its own")


def resolve(point: Point) -> tuple[Config, RawConfig]:
    """Returns the point's typed config, and the plain one, which has the method's knobs too."""
    try:
        with explained(lambda: shlex.join(point.overrides())):
            resolved = interpolation.resolved(point.tree)
    except UserError as error:
        for axis, value in point.choices:
            if axis.key in TEXT_KEYS and "${" in str(value) and f"full_key: {axis.key}" in str(error):
                gist = str(error).partition("\n")[0]
                raise UserError(f"{gist}\nIf that is its name, write {override(axis.key, value)}.") from error
        raise
    framework = {key: value for key, value in resolved.items() if key in Config.model_fields}
    # Told apart here, so that a refusal speaks only of the keys that this kind of task has.
    if isinstance(task := framework.get("task"), dict):
        kind: type[BaseModel] = TaskConfig if {"files", "hub"} & task.keys() else TableTask
        if kind is TaskConfig and (
            table_keys := sorted(task.keys() & TableTask.model_fields.keys() - kind.model_fields.keys())
        ):
            raise UserError(
                f"task.{table_keys[0]} is for your own data, but the task is {task['name']}. Add task=table."
            )
        framework["task"] = validate(kind, task, point, ["task"])
    return validate(Config, framework, point), resolved


def validate(schema: type[Model], values: RawConfig, point: Point, inside: Sequence[str] = ()) -> Model:
    """Returns `values` as a `schema`, or raises `UserError`. `inside` is where they lie in the config."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise UserError(_explain(error, schema, values, point, list(inside))) from error


def _explain(
    error: ValidationError, schema: type[BaseModel], values: RawConfig, point: Point, inside: list[str]
) -> str:
    # A misspelt key often leaves the right one missing too, so it goes first.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    first = problems[0]
    path, value = _locate(first["loc"], values)
    key = ".".join([*inside, *path])
    if first["type"] == "extra_forbidden":
        known = _keys_of(schema, path[:-1])
        hint = (
            did_you_mean(path[-1], known) or f" Its keys are {', '.join(known) or 'only weight and enabled'}."
        )
        return f"{key}: {key.rpartition('.')[0]} has no key {path[-1]}.{hint}"
    if first["type"] == "missing" and isinstance(value, dict):
        missing = ".".join(filter(None, [key, str(first["loc"][-1])]))
        return f"{missing} is missing. Give it a value, with +{missing}=VALUE or in the file."
    # A union of types gives one problem for each of its members.
    requirements = dict.fromkeys(
        _requirement(problem) for problem in problems if _locate(problem["loc"], values)[0] == path
    )
    expected = ", or ".join(requirements).replace(", or should ", ", or ")
    if isinstance(value, dict):
        return f"{key} {expected}."
    if knobs := _knobs_behind([*inside, *path], point):
        return f"{shlex.join(knobs)}: {key} {expected}, but is then {format_value(value)}."
    return f"{override(key, value)}: it {expected}."


def _locate(location: Sequence[int | str], values: Any) -> tuple[list[str], Any]:
    """Returns the start of pydantic's location that is a path in the config, and the value there."""
    path = []
    for part in location:
        if not isinstance(values, dict) or part not in values:
            break
        path.append(str(part))
        values = values[part]
    return path, values


def _requirement(problem: Any) -> str:
    """Returns what pydantic asked of a value, in plain words."""
    kind, _, detail = problem["type"].partition("_")
    if kind in _PLAIN_WORDS and detail in ("parsing", "type", "from_float", "instance_of"):
        return _PLAIN_WORDS[kind]
    if problem["type"] == "sequence_str":
        return _PLAIN_WORDS["list"]
    message: str = problem["msg"]
    for opening in ("Input ", "Value error, ", "String ", "Tuple "):
        message = message.removeprefix(opening)
    return message


def _keys_of(schema: type[BaseModel], path: Sequence[str]) -> list[str]:
    for name in path:
        if name not in schema.model_fields:
            continue  # the key of a dict, whose values' schema has been reached already
        annotation = schema.model_fields[name].annotation
        members = (annotation, *get_args(annotation))
        schema = next(kind for kind in members if isinstance(kind, type) and issubclass(kind, BaseModel))
    return list(schema.model_fields)


def _knobs_behind(path: Sequence[str], point: Point) -> list[str]:
    """Returns the settings from which the value at `path` is worked out: the user's, if there are any."""
    keys = list(references(value_at(point.tree, path)))
    for key in keys:
        keys += [
            further for further in references(value_at(point.tree, key.split("."))) if further not in keys
        ]
    given = [axis.override(value) for axis, value in point.choices if axis.key in keys]
    return given or [f"{key}={format_value(value_at(point.tree, key.split('.')))}" for key in keys]
