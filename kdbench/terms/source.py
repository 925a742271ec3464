"""The digest by which a run records its terms, and notices that one has changed since."""

import hashlib
import inspect
import sys
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from kdbench.digests import digest_values
from kdbench.terms import versions
from kdbench.terms.user_modules import imported_by, source_of


def source_digest(component: type) -> str:
    """A built-in term's follows its version. A user's covers their modules that it imports, as loaded.

    That is the digest of the first release, followed by `+` and a second one if the term imports modules that
    the first release missed, such as one that gives only a constant. So its runs stay current.
    """
    if versions.is_built_in(component):
        return versions.built_in_digest(component)
    neighbours, further, ours = _sources(component)
    raised = versions.raised_versions(component, ours)
    digest = versions.versioned_digest([*neighbours, *versions.frozen_hashes(ours)], raised)
    return f"{digest}+{digest_values(further)}" if further else digest


@cache
def _sources(component: type) -> tuple[list[str], dict[str, str], set[str]]:
    """The hashes of the term's file and neighbours; of further imports, by name; and kdbench's modules."""
    home = sys.modules[component.__module__]
    found, ours, pending = {home}, set(), [home]
    while pending:
        for module in map(inspect.getmodule, list(vars(pending.pop()).values())):
            if module is None or module in found:
                continue
            if module.__name__.startswith(("kdbench.losses", "kdbench.terms")):
                ours.add(module.__name__)
            elif _is_neighbour(module, home):
                found.add(module)
                pending.append(module)
    neighbours = {module.__name__: _spec(module) for module in found}
    imported = imported_by(list(neighbours.values()), _package(home))
    further = {name: _hash(spec) for name, spec in imported.items() if name not in neighbours}
    return list(map(_hash, neighbours.values())), further, ours


def _is_neighbour(module: ModuleType, home: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    if file is None or _package(module) == "kdbench":
        return False
    return _package(module) == _package(home) or Path(file).parent == Path(inspect.getfile(home)).parent


def _package(module: ModuleType) -> str:
    return module.__name__.partition(".")[0]


def _spec(module: ModuleType) -> ModuleSpec:
    """A script has none of its own."""
    return module.__spec__ or ModuleSpec(module.__name__, None, origin=inspect.getfile(module))


def _hash(spec: ModuleSpec) -> str:
    return hashlib.sha256(source_of(spec).replace(b"\r\n", b"\n")).hexdigest()
