"""The digest by which a run records its terms, and notices that one has changed since."""

import hashlib
import inspect
import sys
from collections.abc import Collection
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from kdbench.digests import digest_values
from kdbench.terms import versions
from kdbench.terms.user_modules import imported_by, source_of


def source_digest(component: Any) -> str:
    """Returns the digest of the code of a term, a step or a plugin.

    A built-in one's follows its version. A user's covers their modules that it imports, as loaded. That is
    the digest of the first release, followed by `+` and a second one if the term imports modules that the
    first release missed, such as one that gives only a constant. So its runs stay current.
    """
    if versions.is_built_in(component):
        return versions.built_in_digest(component)
    neighbours, built_in, further = _sources(component)
    digest = _digest(component, neighbours, built_in)
    return f"{digest}+{digest_values(further)}" if further else digest


def first_release_digest(component: Any) -> str:
    """Returns the digest that the first release would record now.

    That also covered a package's modules that others had loaded.
    """
    if versions.is_built_in(component):
        return versions.built_in_digest(component)
    return _digest(component, *_neighbours(sys.modules[component.__module__], None))


def _digest(component: Any, neighbours: list[ModuleSpec], built_in: set[str]) -> str:
    hashes = [*map(_hash, neighbours), *versions.frozen_hashes(built_in)]
    return versions.versioned_digest(hashes, versions.raised_versions(component, built_in))


@cache
def _sources(component: Any) -> tuple[list[ModuleSpec], set[str], list[tuple[str, str]]]:
    """Returns the two results of `_neighbours`, and the name and hash of each further import."""
    home = sys.modules[component.__module__]
    neighbours, built_in = _neighbours(home, imported_by([_spec(home)], _package(home), late=False))
    further = (spec for spec in imported_by(neighbours, _package(home)).values() if spec not in neighbours)
    return neighbours, built_in, sorted((spec.name.rpartition(".")[2], _hash(spec)) for spec in further)


def _neighbours(home: ModuleType, submodules: Collection[str] | None) -> tuple[list[ModuleSpec], set[str]]:
    """Returns the user's modules that `home` reaches through its values, and the names of kdbench's.

    `home` itself is among them.

    A package holds whichever of its modules are loaded. Of those, only `submodules` count, or with None all.
    """
    found, built_in, pending = {home: _spec(home)}, set(), [home]
    while pending:
        holder = pending.pop()
        for key, value in list(vars(holder).items()):
            if (module := inspect.getmodule(value)) is None or module in found:
                continue
            name, is_submodule = (
                module.__name__,
                module is value and module.__name__ == f"{holder.__name__}.{key}",
            )
            if name.startswith(("kdbench.losses", "kdbench.terms")):
                built_in.add(name)
            elif _is_neighbour(module, home) and (
                not is_submodule or submodules is None or name in submodules
            ):
                found[module] = _spec(module)
                pending.append(module)
    return list(found.values()), built_in


def _is_neighbour(module: ModuleType, home: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    if file is None or _package(module) == "kdbench":
        return False
    return _package(module) == _package(home) or Path(file).parent == Path(inspect.getfile(home)).parent


def _package(module: ModuleType) -> str:
    return module.__name__.partition(".")[0]


def _spec(module: ModuleType) -> ModuleSpec:
    """Returns the module's spec, or a new one for a script, which has none."""
    return module.__spec__ or ModuleSpec(module.__name__, None, origin=inspect.getfile(module))


def _hash(spec: ModuleSpec) -> str:
    return hashlib.sha256(source_of(spec).replace(b"\r\n", b"\n")).hexdigest()
