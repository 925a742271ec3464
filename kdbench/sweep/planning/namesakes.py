"""Keeps apart users' terms and plugins that share a name.

An id names a user's class or function without its module, so that moving a file keeps the runs. In one
store, the first module to use a name gets such plain ids. Any other's ids name the module too.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass, field

import yaml

from kdbench.files import write_json
from kdbench.runs.store import RunFolder, Store
from kdbench.runs.tracking import flatten
from kdbench.schema import TARGET, Schema
from kdbench.sweep.planning.inline_terms import is_stored_inline
from kdbench.terms.catalog import BUILT_IN, locate
from kdbench.terms.plugins import find, is_path, plugin_digest
from kdbench.terms.source import source_digest
from kdbench.terms.user_modules import find_module
from kdbench.terms.versions import is_built_in
from kdbench.training.spec import RunSpec

_BUILT_IN_NAMES = {target.rpartition(".")[2]: target for target in BUILT_IN.values()}


class _Owner(Schema):
    """The term or plugin that has plain ids for a name."""

    targets: list[str]  # where it has been, the latest last
    digest: str | None  # as last seen, by which it is known after a move


@dataclass
class Namesakes:
    """Decides, for one store, which users' terms and plugins need their module in a run's id."""

    store: Store
    # By target and name: `targets` if it owns that name.
    _plain: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def told_apart(self, spec: RunSpec) -> RunSpec:
        """Returns the spec, with the module of each term or plugin that would otherwise pass for another."""
        users = {name: term for name, term in spec.terms.items() if not is_built_in(locate(term.target))}
        role = "teacher." * (spec.role == "teacher")
        plugins = {role + key: target for key, target in spec.plugin_targets.items() if _can_move(target)}
        if not (users or plugins):
            return spec
        stored = _stored_targets(_changed(spec, movable=sorted(set(plugins.values()))).folder)
        named = {
            name: term.model_copy(update={"module": locate(term.target).__module__})
            for name, term in users.items()
            if not self._is_plain(term.target, locate(term.target).__name__, stored.get(name))
        }
        movable = {
            target
            for key, target in plugins.items()
            if self._is_plain(target, _split_target(target)[1], stored.get(key))
        }
        return _changed(spec, terms=spec.terms | named, movable=sorted(movable))

    def _is_plain(self, target: str, name: str, stored_target: str | None) -> bool:
        """Whether the id has `name` alone, and leaves out the target's module.

        A stored run with the plain id has the last word: the first release gave one to every class.
        """
        if is_stored_inline(target):  # its module's name is a digest of its code
            return False
        if (target, name) not in self._plain:
            self._plain[target, name] = self._claim_name(target, name)
        if stored_target is None:
            return bool(self._plain[target, name])
        return stored_target in self._plain[target, name] or _is_same(stored_target, target)

    def _claim_name(self, target: str, name: str) -> list[str]:
        """Claims the name, and returns where that code has been so far, or nothing if other code has it.

        It holds a lease, so that launches which start together agree.
        """
        owner = None
        with suppress(OSError), self.store.claim("terms").held():
            owner = self._owner(name, target)
            write_json(self.store.root / "terms" / f"{name}.json", owner.model_dump())
        owner = owner or self._owner(name, target)  # in a store that cannot be written
        return owner.targets if owner.targets[-1] == target else []

    def _owner(self, name: str, target: str) -> _Owner:
        """Returns the code that has the name from now on.

        The target takes the name if it is free, or if its owner has gone and had the same source.
        """
        known, digest = self._recorded_owner(name), source_digest(find(target))
        if known is None:
            return _Owner(targets=[target], digest=digest)
        has_moved = known.digest == digest and find_module(_split_target(known.targets[-1])[0]) is None
        if has_moved or _is_same(known.targets[-1], target):
            earlier = [other for other in known.targets if other != target]
            return _Owner(targets=[*earlier, target], digest=digest)
        return known

    def _recorded_owner(self, name: str) -> _Owner | None:
        with suppress(FileNotFoundError, ValueError):
            return _Owner.model_validate_json((self.store.root / "terms" / f"{name}.json").read_bytes())
        for run in self.store.runs():  # the first release kept no record
            for key, target in _stored_targets(run, mention=name).items():
                if _split_target(target)[1] == name and not (
                    target.startswith("kdbench.") or is_stored_inline(target)
                ):
                    sources = (run.result() or {}).get("term_sources", {})
                    return _Owner(targets=[target], digest=sources.get(key.removeprefix("teacher.")))
        return _Owner(targets=[_BUILT_IN_NAMES[name]], digest=None) if name in _BUILT_IN_NAMES else None


def _changed(spec: RunSpec, **changes: object) -> RunSpec:
    fields = {name: getattr(spec, name) for name in RunSpec.model_fields}  # a copy would keep the old id
    return RunSpec.model_validate(fields | changes)


def _can_move(target: str) -> bool:
    """Whether a plugin lies at the top of a user's module. A library's is known by its whole path."""
    is_users = plugin_digest(target) is not None and not is_stored_inline(target)
    return is_users and _split_target(target)[0] in sys.modules


def _stored_targets(folder: RunFolder, mention: str = "") -> dict[str, str]:
    """Returns the targets of a run that has begun, if its config holds `mention`.

    A term's goes by the term's name, and a plugin's by its section's key.
    """
    with suppress(OSError, ValueError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        if mention in (text := folder.config.read_text(encoding="utf-8")):
            config = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            terms = {name: term.get(TARGET) or name for name, term in config.get("terms", {}).items()}
            return terms | {
                key.removesuffix(f".{TARGET}"): value
                for key, value in flatten(config).items()
                if isinstance(value, str) and key.endswith((TARGET, "schedule")) and is_path(value)
            }
    return {}


def _is_same(stored: str, target: str) -> bool:
    """Whether `stored` names the target's code, also by another path if that module is loaded.

    A stored config never makes us import anything.
    """
    module, name = _split_target(stored)
    return stored == target or getattr(sys.modules.get(module), name, None) is find(target)


def _split_target(target: str) -> tuple[str, str]:
    """Returns the module and the name of a target."""
    module, _, name = target.replace(":", ".").rpartition(".")
    return module, name
