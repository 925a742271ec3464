"""The digests of kdbench's own terms and steps. They follow a `version`, and not the text of the source.

A class has version 1 until it sets `version`. `Term` itself has none, so users may take that name.

The first release hashed the source files, and its runs record those digests. `first_release.json` freezes
each file's hash and imports as they were, so that version 1 still gives the same digest. It is never edited.
"""

import json
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from kdbench.digests import digest_values


def is_built_in(component: Any) -> bool:
    return str(component.__module__).startswith("kdbench.")


def built_in_digest(component: Any) -> str:
    """Returns the digest of a built-in term or step: its frozen hashes and its raised versions."""
    hashes = frozen_hashes([component.__module__])
    return versioned_digest(hashes or [component.__qualname__], raised_versions(component))


def frozen_hashes(modules: Iterable[str]) -> list[str]:
    """Returns the first release's hashes of these modules of kdbench, and of all that they imported."""
    return [_first_release()[name]["sha256"] for name in _reached(modules)]


def raised_versions(component: Any, modules: Iterable[str] = ()) -> dict[str, int]:
    """Returns the versions above 1: of the class's built-in ancestors, and `VERSION` of its modules.

    Its modules are `modules` and all that they imported.
    """
    parents = getattr(component, "__mro__", ())  # a function has none
    classes = {parent.__name__: vars(parent).get("version", 1) for parent in parents if is_built_in(parent)}
    used = {name: getattr(sys.modules.get(name), "VERSION", 1) for name in {*modules, *_reached(modules)}}
    return {name: version for name, version in (classes | used).items() if version != 1}


def versioned_digest(hashes: Iterable[str], versions: dict[str, int]) -> str:
    return digest_values(sorted(hashes), *([versions] if versions else []))


def _reached(modules: Iterable[str]) -> set[str]:
    found: set[str] = set()
    pending = list(modules)
    while pending:
        if (name := pending.pop()) in _first_release() and name not in found:
            found.add(name)
            pending += _first_release()[name]["imports"]
    return found


@cache
def _first_release() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("first_release.json").read_bytes()))
