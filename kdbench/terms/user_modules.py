"""Imports a user's modules and keeps their source as it was loaded, whatever happens to the files later."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARIES = {"kdbench", "numpy", "torch", "transformers", *sys.stdlib_module_names}  # wherever they lie
_SOURCE = "_kdbench_source"  # an attribute of a module's spec, so that a reload drops it


class _Loader(SourceFileLoader):
    """Compiles the given bytes. A .pyc would miss an edit of the same size within the same second."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._source, self.path)


class _Finder(MetaPathFinder):
    """An import hook that acts while a term is being imported, and on the modules that it imports later."""

    def __init__(self) -> None:
        self.package: str | None = None  # of the term that is being imported
        self.awaited: dict[str, ModuleSpec] = {}  # already read for a digest

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.package is None and name not in self.awaited:
            return None
        spec, awaited = PathFinder.find_spec(name, path), self.awaited.pop(name, None)
        if spec is None or spec.origin is None:
            return None
        if awaited and awaited.origin == spec.origin:
            spec = awaited
        elif not is_users(spec, self.package):
            return None
        spec.loader = _Loader(name, str(spec.origin), source_of(spec))
        return spec


_FINDER = _Finder()


@contextmanager
def keeping_sources(target: str) -> Iterator[None]:
    """Compiles the modules of the user's term `target` from the bytes that are kept, within it."""
    _install()
    before, _FINDER.package = _FINDER.package, target.replace(":", ".").partition(".")[0]
    try:
        yield
    finally:
        _FINDER.package = before


def is_users(spec: ModuleSpec, package: str | None) -> bool:
    """Whether it is a Python file of the term's own `package`, or one that is not installed."""
    top = spec.name.partition(".")[0]
    if top in _LIBRARIES or not (spec.origin or "").endswith(".py"):
        return False
    return top == package or _INSTALL_FOLDERS.isdisjoint(Path(str(spec.origin)).parts)


def source_of(spec: ModuleSpec) -> bytes:
    """Returns a module's bytes as they were loaded.

    For a module that other code imported, they are as they were when first asked for.
    """
    if not hasattr(spec, _SOURCE):
        setattr(spec, _SOURCE, Path(str(spec.origin)).read_bytes())
    source: bytes = getattr(spec, _SOURCE)
    return source


def imported_by(modules: Sequence[ModuleSpec], package: str, late: bool = True) -> dict[str, ModuleSpec]:
    """Returns those modules and the user's that their imports reach, by name.

    With `late`, imports in functions count too.
    """
    found, pending = {spec.name: spec for spec in modules}, list(modules)
    while pending:
        for name in _imports(pending.pop(), late):
            if name not in found and (spec := find_module(name)) and is_users(spec, package):
                found[name] = spec
                pending.append(spec)
                if name not in sys.modules:
                    _install()
                    _FINDER.awaited[name] = spec
    return found


def _install() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _FINDER)


def _imports(spec: ModuleSpec, late: bool) -> set[str]:
    """Returns every name that may be a module which it imports, with the packages that hold them and it."""
    names = [spec.name]
    with suppress(SyntaxError, ValueError):  # no Python: importing it will say so
        for node in _nodes(ast.parse(source_of(spec)), late):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):  # a relative import outside a package
                    module = resolve_name("." * node.level + (node.module or ""), spec.parent)
                    names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}


def _nodes(node: ast.AST, in_functions: bool) -> Iterator[ast.AST]:
    yield node
    if in_functions or not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from _nodes(child, in_functions)


def find_module(name: str) -> ModuleSpec | None:
    """Returns the spec of a user's module, without importing it or its package."""
    parent = name.rpartition(".")[0]
    if name.partition(".")[0] in _LIBRARIES:
        return None
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if name in _FINDER.awaited:
        return _FINDER.awaited[name]
    if not parent:
        return find_spec(name)
    if not (folders := getattr(find_module(parent), "submodule_search_locations", None)):
        return None
    try:
        return PathFinder.find_spec(name, list(folders))
    except KeyError:  # a folder with no __init__.py, in a package that is not imported yet
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = [str(Path(folder, name.rpartition(".")[2])) for folder in folders]
        return spec


def allow_imports_from(folders: Iterable[str]) -> None:
    """Lets `_target_` name a module in one of these folders."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)
