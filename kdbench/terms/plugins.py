"""Finds the function or class that a section's `_target_` names, and checks its options.

Optimisers, schedules, metrics and callbacks are such plugins. Unlike terms they may be a library's own, whose
signature is all that is known of them.
"""

import copy
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from kdbench.digests import digest_values
from kdbench.errors import UserError, did_you_mean, first_line
from kdbench.schema import TARGET
from kdbench.terms.source import source_digest
from kdbench.terms.user_modules import is_users, keeping_sources

Function = Callable[..., Any]

_PARTIAL = "_partial_"  # Hydra's key for a call that is finished later, as that of every plugin is


def section_of(plugin: str | Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the plugin as a section. A name alone stands for one without options."""
    return {TARGET: plugin} if isinstance(plugin, str) else plugin


def find(target: str) -> Function:
    """Returns the function or class at that path. Raises UserError if there is none."""
    try:
        if _is_watched(target):
            with keeping_sources(target):
                found = pkgutil.resolve_name(target)
        else:
            found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UserError(
            f"cannot import {target}: {first_line(error)}. Give it as module.name, with the module "
            "installed, in the working folder, or in the folder given to --config-dir."
        ) from error
    except Exception as error:  # the module's own code has raised it
        raise UserError(
            f"importing {target} raises {type(error).__name__}: {first_line(error)}. Mend its module."
        ) from error
    if not (inspect.isclass(found) or inspect.isfunction(inspect.unwrap(found))):
        raise UserError(f"{target} is neither a class nor a Python function. Name one.")
    function: Function = found
    _digest(function)  # reads the modules that it will import later, before they can be edited
    return function


def plugin_digest(target: str) -> str | None:
    """Returns the digest of a user's code, as for a term. None for a library's, or for a built-in name."""
    return _digest(find(target)) if is_path(target) else None


def is_path(target: str) -> bool:
    return "." in target or ":" in target


def parameters_of(function: Function) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def takes(function: Function, keyword: str) -> bool:
    parameters = parameters_of(function)
    return keyword in parameters or any(own.kind == own.VAR_KEYWORD for own in parameters.values())


def checked_options(
    function: Function, plugin: Mapping[str, Any], leading: int = 0, supplied: Collection[str] = ()
) -> dict[str, Any]:
    """Returns the plugin's options that differ from their defaults, in the types of their annotations.

    kdbench gives the first `leading` arguments and those in `supplied`. Raises UserError for a bad option.
    """
    parameters = list(parameters_of(function).values())
    named = [own for own in parameters if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
    known = {own.name: own for own in named[leading:] if own.name not in supplied}
    takes_any = any(own.kind == own.VAR_KEYWORD for own in parameters)
    # A copy, since the plugin may change its options, of which the run's id is made.
    given = {key: copy.deepcopy(value) for key, value in plugin.items() if key != TARGET}
    if given.pop(_PARTIAL, True) is not True:
        raise UserError(f"kdbench makes the call itself, with further arguments. Leave {_PARTIAL} out.")
    options = {}
    for key, value in given.items():
        if key in supplied or (key not in known and not takes_any):
            hint = did_you_mean(key, known) or f" It takes {', '.join(known) or 'none'}."
            raise UserError(f"{plugin[TARGET]} has no option {key}.{hint}")
        if isinstance(value, dict) and TARGET in value:
            raise UserError(
                f"its option {key} has a {TARGET}, but options are plain values. Build that in your own code."
            )
        typed = _typed(function, key, value)
        if key not in known or not _is_default(typed, known[key].default):
            options[key] = typed
    for key, parameter in known.items():
        if parameter.default is parameter.empty and key not in given:
            raise UserError(f"{plugin[TARGET]} needs the option {key}. Give it a value.")
    return options


def describe_plugin(plugin: Mapping[str, Any]) -> str:
    """Returns it as text, such as `SGD(momentum=0.9)`."""
    options = ", ".join(
        f"{key}={value:g}" if type(value) is float else f"{key}={value}"
        for key, value in plugin.items()
        if key != TARGET
    )
    return str(plugin[TARGET]).replace(":", ".").rpartition(".")[2] + f"({options})" * bool(options)


def _is_default(value: Any, default: Any) -> bool:
    with suppress(TypeError):  # a default that no config can hold
        return digest_values(value) == digest_values(default)
    return False


def _typed(function: Function, key: str, value: Any) -> Any:
    if (validator := _validator(function, key)) is None:
        return value
    try:
        return validator.validate_python(value)
    except ValidationError as error:
        expected = error.errors()[0]["msg"].removeprefix("Input ").removeprefix("Value error, ")
        raise UserError(f"its option {key} is {value!r}, but {expected}.") from error


@cache
def _validator(function: Function, key: str) -> TypeAdapter[Any] | None:
    """Returns None for an argument without an annotation that pydantic can read, as libraries have them."""
    with suppress(Exception):
        annotated = function.__init__ if inspect.isclass(function) else function
        hint = get_type_hints(annotated, include_extras=True)[key]
        return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))
    return None


def _digest(function: Function) -> str | None:
    return source_digest(function) if _is_watched(function.__module__) else None


def _is_watched(path: str) -> bool:
    """Whether a path leads into the user's own files, and not into an installed library."""
    package = path.replace(":", ".").partition(".")[0]
    try:
        spec = find_spec(package)
    except ValueError:  # a script, or no name
        return False
    return spec is not None and (spec.origin is None or is_users(spec, None))
