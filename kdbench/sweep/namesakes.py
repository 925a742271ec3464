"""Keeps apart users' terms whose classes share a name.

An id names a term's class without its module, so that moving a file keeps the runs. In one store, the first
module to use a class's name gets such ids. Any other's ids name the module too.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from kdbench.files import write_text
from kdbench.runs.identity import changed_terms
from kdbench.runs.store import RunFolder, Store
from kdbench.terms.catalog import BUILT_IN, TermSpec, locate
from kdbench.terms.versions import is_built_in
from kdbench.training.spec import RunSpec

_BUILT_IN_NAMES = {target.rpartition(".")[2]: target for target in BUILT_IN.values()}


@dataclass
class Namesakes:
    store: Store
    _owners: dict[str, str] = field(default_factory=dict)  # by class name

    def told_apart(self, spec: RunSpec) -> RunSpec:
        """The spec, with the module of each term that would otherwise pass for another."""
        users = {name: term for name, term in spec.terms.items() if not is_built_in(locate(term.target))}
        if not users:
            return spec
        stored = _stored_targets(spec.folder)

        def is_plain(name: str, term: TermSpec) -> bool:
            return (
                self._made(spec, name, stored[name]) if name in stored else _is_same(self._owner(term), term)
            )

        named = {
            name: term.model_copy(update={"module": locate(term.target).__module__})
            for name, term in users.items()
            if not is_plain(name, term)
        }
        fields = {name: getattr(spec, name) for name in RunSpec.model_fields}  # a copy would keep the old id
        return RunSpec.model_validate(fields | {"terms": spec.terms | named}) if named else spec

    def _made(self, spec: RunSpec, name: str, stored_target: str) -> bool:
        """Whether the stored run with the plain id is of this term, which may have moved since."""
        term, result = spec.terms[name], spec.folder.result()
        if _is_same(stored_target, term):
            return True
        # A module that is loaded beside this one, with such a class of its own, is no earlier home of it.
        if result is None or _loaded(stored_target) or changed_terms(result, {name: term.source_digest()}):
            return False
        if self._owner(term) == stored_target:
            self._owners[_name(term)] = self._settle_owner(term, moved_from=stored_target)
        return True

    def _owner(self, term: TermSpec) -> str:
        """The target that has plain ids for the term's class name."""
        name = _name(term)
        if name not in self._owners:
            self._owners[name] = _BUILT_IN_NAMES.get(name) or self._settle_owner(term)
        return self._owners[name]

    def _settle_owner(self, term: TermSpec, moved_from: str | None = None) -> str:
        """Under a claim, so that launches which start together agree."""
        path = self.store.root / "terms" / f"{_name(term)}.txt"
        owner = None
        with suppress(OSError), self.store.claim("terms").held():  # such a store gets no new runs either
            owner = path.read_text(encoding="utf-8") if path.exists() else self._in_stored_runs(_name(term))
            if not owner or owner == moved_from:
                owner = term.target
            write_text(path, owner)
        return owner or term.target

    def _in_stored_runs(self, name: str) -> str | None:
        """The first release kept no record of owners."""
        targets = (target for run in self.store.runs() for target in _stored_targets(run, name).values())
        return next((target for target in targets if target.replace(":", ".").endswith(f".{name}")), None)


def _stored_targets(folder: RunFolder, mention: str = "") -> dict[str, str]:
    """Each term's `_target_`, or its name, in a run that has begun and whose config holds `mention`."""
    with suppress(OSError, ValueError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        if mention in (text := folder.config.read_text(encoding="utf-8")):
            terms = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["terms"]
            return {name: term.get("_target_") or name for name, term in terms.items()}
    return {}


def _is_same(target: str, term: TermSpec) -> bool:
    return target == term.target or _loaded(target) is locate(term.target)


def _loaded(target: str) -> Any:
    """The class, if its module is loaded. A stored config never makes us import anything."""
    module, _, name = target.replace(":", ".").rpartition(".")
    return getattr(sys.modules.get(module), name, None)


def _name(term: TermSpec) -> str:
    return locate(term.target).__name__
