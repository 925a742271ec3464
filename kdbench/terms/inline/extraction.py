"""Finds the source of a class of `__main__`, and of the functions, classes and values that it refers to.

Comments, docstrings and layout are dropped, so only a change of the code changes the text.
"""

import ast
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

from kdbench.errors import UserError
from kdbench.terms.inline.values import binding, literal

Definition = ast.ClassDef | ast.FunctionDef

_HEADER = "from __future__ import annotations"


def module_source(name: str, namespace: Mapping[str, Any]) -> str:
    """Returns the source of a module that defines `name` as `namespace` has it, or raises UserError."""
    module = _Module(namespace)
    module.add(name, user=name)
    return "\n\n".join([_HEADER, *module.statements]) + "\n"


def check_copy(original: Any, copy: Any) -> None:
    """Raises UserError if a class or a function has values that its source no longer gives."""
    if not inspect.isclass(original):
        if _plain(original) != _plain(copy):
            raise UserError(
                f"the defaults of {original.__name__} are not what its source gives now. Run it again."
            )
        return
    for live, stored in zip(original.__mro__, copy.__mro__, strict=False):
        for key, value in vars(live).items() if live.__module__ == "__main__" else ():
            is_own = key == "__init__" or not key.startswith(("__", "_abc"))
            if is_own and _plain(value) != _plain(vars(stored).get(key)):
                raise UserError(
                    f"{live.__name__}.{key} is not what the source of {live.__name__} gives now. Set it in "
                    "the class's body, or run the class's definition again."
                )


def _plain(value: object) -> object:
    """Returns what can be compared of a class's attribute: its value, or a method's name and defaults."""
    if isinstance(value, FunctionType):
        return value.__qualname__, literal(value.__defaults__), literal(value.__kwdefaults__)
    return literal(value)


@dataclass
class _Module:
    """The statements of the module, each after those that it needs when it is executed."""

    namespace: Mapping[str, Any]
    statements: list[str] = field(default_factory=list)
    _seen: set[str] = field(default_factory=set)

    def add(self, name: str, user: str) -> None:
        """Adds the global `name`, to which the definition `user` refers. A builtin needs nothing."""
        if name in self._seen or name not in self.namespace or name.startswith("__"):
            return
        self._seen.add(name)
        value = self.namespace[name]
        if getattr(value, "__module__", None) == "__main__" and isinstance(value, type | FunctionType):
            self._define(name, value)
        elif statement := binding(name, value):
            self.statements.append(statement)
        else:
            raise UserError(
                f"{user} uses the global {name}, a {type(value).__name__}, which cannot be stored with the "
                "run. Make it plain numbers, texts and lists, or build it inside the class."
            )

    def _define(self, name: str, value: Any) -> None:
        own_name = value.__qualname__
        if name != own_name and self.namespace.get(own_name) is value:
            self.add(own_name, name)
            self.statements.append(f"{name} = {own_name}")
            return
        if name != own_name or (node := _definition(value, self.namespace)) is None:
            raise UserError(
                f"the source of {name} cannot be read. Define it with `class` or `def` at the top level of a "
                "script or a notebook, or put it into a module."
            )
        source = ast.unparse(_without_docstrings(node))
        at_once, later = _globals(symtable.symtable(source, name, "exec"))
        for used in sorted(at_once):
            self.add(used, name)
        self.statements += [*self._submodules(node, at_once | later), source]
        for used in sorted(later):
            self.add(used, name)

    def _submodules(self, node: Definition, used: set[str]) -> list[str]:
        """Returns an import for each module that is reached by a dot, which its package may not import."""
        paths = {ast.unparse(child) for child in ast.walk(node) if isinstance(child, ast.Attribute)}
        found = []
        for root, _, rest in (path.partition(".") for path in sorted(paths)):
            package = self.namespace.get(root) if root in used else None
            if isinstance(package, ModuleType) and (module := f"{package.__name__}.{rest}") in sys.modules:
                found.append(f"__import__({module!r})")
        return found


def _globals(table: symtable.SymbolTable, is_deferred: bool = False) -> tuple[set[str], set[str]]:
    """Returns the globals that a scope reads as it is defined, and those that it reads only when called."""
    is_deferred = is_deferred or table.get_type() == "function"
    read = {
        symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced() and symbol.is_global()
    }
    at_once, later = (set(), read) if is_deferred else (read, set())
    for child in table.get_children():
        inner = _globals(child, is_deferred)
        at_once, later = at_once | inner[0], later | inner[1]
    return at_once, later


def _definition(value: Any, namespace: Mapping[str, Any]) -> Definition | None:
    """Returns the statement that made a class or a function.

    Its code knows its file or cell, and its line. For a class without methods, the latest of its name counts.
    """
    members = vars(value).values() if inspect.isclass(value) else [value]
    for member in (inspect.unwrap(own) for own in members if callable(own)):
        if isinstance(member, FunctionType) and member.__qualname__.partition(".")[0] == value.__name__:
            line, file = member.__code__.co_firstlineno, member.__code__.co_filename
            text = "".join(linecache.getlines(file))
            if file == namespace.get("__file__") and member.__code__ not in _compiled(text, file):
                raise UserError(f"{file} has been edited since it started to run. Start it again.")
            for node in _named(text, value.__name__):
                first = min(part.lineno for part in (node, *node.decorator_list))
                if first <= line <= (node.end_lineno or line):
                    return node
    if not inspect.isclass(value):
        return None
    # IPython keeps its cells in `_ih`.
    texts = ["".join(linecache.getlines(namespace.get("__file__") or "")), *namespace.get("_ih", ())]
    return next((node for text in texts[::-1] for node in _named(text, value.__name__)[::-1]), None)


def _compiled(text: str, file: str) -> list[CodeType]:
    """Returns the code of a file, and of all that it defines."""
    codes: list[CodeType] = []
    with suppress(SyntaxError, ValueError):
        codes.append(compile(text, file, "exec", dont_inherit=True))
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return codes


def _named(text: str, name: str) -> list[Definition]:
    with suppress(SyntaxError, ValueError):
        return [node for node in _top_level(ast.parse(text)) if node.name == name] if name in text else []
    return []


def _top_level(node: ast.AST) -> Iterator[Definition]:
    """Yields the definitions of globals, also those under an `if` or a `with`."""
    for child in ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, Definition) else _top_level(child)


def _without_docstrings(definition: Definition) -> Definition:
    for node in ast.walk(definition):
        if isinstance(node, Definition) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return definition
