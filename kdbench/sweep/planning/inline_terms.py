"""Stores the terms and plugins of a script or a notebook as modules, so that any process can import them.

A module is named by the digest of its code, and a run's id names the module, so the id follows the code.
"""

import importlib
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FunctionType
from typing import Any

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.files import write_text
from kdbench.runs.store import Store
from kdbench.schema import TARGET
from kdbench.sweep.compose.axes import Axis
from kdbench.sweep.compose.composer import RawConfig, value_at
from kdbench.sweep.compose.config import Config
from kdbench.sweep.compose.points import Point
from kdbench.sweep.search.grid import with_value
from kdbench.terms.base import Term
from kdbench.terms.inline.extraction import check_copy, module_source
from kdbench.terms.plugins import find, section_of
from kdbench.terms.user_modules import allow_imports_from

_IN_MAIN = re.compile(r"__main__[.:](.*)")


def is_stored_inline(target: str) -> bool:
    """Whether the target names a module that `InlineTerms` has written."""
    return bool(re.match(r"main_[0-9a-f]{16}[.:]", target))


@dataclass
class InlineTerms:
    """Rewrites the targets in `__main__` to their stored copies, for one plan."""

    store: Store
    _targets: dict[str, str] = field(default_factory=dict)  # by the name in `__main__`

    @property
    def folder(self) -> Path:
        return self.store.root / "terms" / "code"

    def stored(self, point: Point, config: Config, resolved: RawConfig) -> tuple[Point, Config, RawConfig]:
        """Returns the point and its configs with the stored targets, so its command needs no notebook."""
        inline = {
            key: found[1] for key, own in _targets(config).items() if (found := _IN_MAIN.fullmatch(own))
        }
        for section, name in inline.items():
            is_name = isinstance(value_at(resolved, section.split(".")), str)
            key = section if is_name else f"{section}.{TARGET}"
            self._require_defined(name, key, is_term=section.startswith("terms.") and section.count(".") == 1)
            if name not in self._targets:
                self._targets[name] = self._store(name, key)
            target = self._targets[name]
            others = (choice for choice in point.choices if choice[0].key != key)
            point = replace(point, choices=(*others, (Axis(key, (target,), False, "++"), target)))
            config, resolved = (
                _with_target(config, key.split("."), target),
                with_value(resolved, key.split("."), target),
            )
        if any(map(is_stored_inline, _targets(config).values())):
            allow_imports_from([str(self.folder)])
        return point, config, resolved

    def import_paths(self, config: Config) -> tuple[str, ...]:
        """Returns the folders that a worker needs for the config's stored terms: theirs, and the script's."""
        if not any(map(is_stored_inline, _targets(config).values())):
            return ()
        script = getattr(sys.modules["__main__"], "__file__", None) if self._targets else None
        return str(self.folder), *([str(Path(script).resolve().parent)] if script else [])

    def _require_defined(self, name: str, key: str, is_term: bool) -> None:
        found = vars(sys.modules["__main__"]).get(name)
        is_suited = (
            isinstance(found, type) and issubclass(found, Term)
            if is_term
            else isinstance(found, type | FunctionType)
        )
        if not is_suited:
            what = "subclass of kdbench.Term" if is_term else "class or function"
            raise UserError(
                f"{key}: the script or notebook that is running has no {what} named {name} "
                "at its top level. Define it before kdbench.run, or put it into a module."
            )

    def _store(self, name: str, key: str) -> str:
        namespace = vars(sys.modules["__main__"])
        try:
            source = module_source(name, namespace)
            path = self.folder / f"main_{digest_values(source)[:16]}.py"
            if not path.is_file() or path.read_bytes() != source.encode():
                write_text(path, source)
            allow_imports_from([str(self.folder)])
            importlib.invalidate_caches()
            target = f"{path.stem}.{name}"
            check_copy(namespace[name], find(target))
        except UserError as error:
            raise UserError(f"{key}: {error}") from error
        return target


def _targets(config: Config) -> dict[str, str]:
    """Returns the target of each enabled term and each plugin, by its section's key."""
    found = {}
    for name, term in config.terms.items():
        if term.enabled:
            found[f"terms.{name}"] = term.target or ""
            found[f"terms.{name}.weight_schedule"] = section_of(term.weight_schedule or "")[TARGET]
    for key, train in (("train", config.train), ("teacher.train", config.teacher.train)):
        found |= {f"{key}.{section}": target for section, target in train.targets().items()}
    return found


def _with_target(node: Any, path: list[str], target: str) -> Any:
    """Returns a copy of a typed config, or of a dict in it, with `target` at `path`."""
    if not path:
        return target
    if isinstance(node, dict):
        return node | {path[0]: _with_target(node[path[0]], path[1:], target)}
    name = "target" if path[0] == TARGET else path[0]
    return node.model_copy(update={name: _with_target(getattr(node, name), path[1:], target)})
