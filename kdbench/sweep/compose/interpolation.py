"""Resolves a point's interpolations. OmegaConf takes 20 ms a config, but a grid's points differ little."""

import json
import os
import re
from functools import lru_cache
from typing import Any

from omegaconf import OmegaConf

from kdbench.sweep.compose.composer import RawConfig
from kdbench.sweep.compose.knobs import references


def resolved(tree: RawConfig) -> RawConfig:
    """Returns the config with its interpolations resolved.

    Each interpolation goes through OmegaConf once for each set of values that it refers to.
    """
    try:
        return dict(_resolved(tree, tree, ()))
    except Exception:  # a relative or circular reference, or a mistake: OmegaConf resolves or names it
        return dict(OmegaConf.to_container(OmegaConf.create(tree), resolve=True, throw_on_missing=True))  # type: ignore[arg-type]


def _resolved(node: Any, tree: RawConfig, asking: tuple[str, ...]) -> Any:
    if isinstance(node, dict):
        return {key: _resolved(value, tree, asking) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_resolved(value, tree, asking) for value in node]
    if not isinstance(node, str) or not ("${" in node or node == "???"):
        return node
    if node in asking or "${." in node:
        raise LookupError(node)
    known: RawConfig = {}
    for key in references(node):
        *path, last = key.split(".")
        source, target = tree, known
        for part in path:
            source, target = source[part], target.setdefault(part, {})
        target[last] = _resolved(source[last], tree, (*asking, node))
    # The environment may change between two plans of one process.
    variables = [os.getenv(name) for name in ["WORLD_SIZE", *re.findall(r"oc\.env:(\w+)", node)]]
    if re.search(r"\$\{(?!mul:|sub:|pick:|world_size:|oc\.env:\w+[,}]|[\w.]+\})", node) or "${" in (
        text := json.dumps(known)
    ):
        raise LookupError(node)
    return _value(node, text, *variables)


@lru_cache(maxsize=100_000)
def _value(expression: str, known: str, *_environment: str | None) -> Any:
    config = OmegaConf.create({**json.loads(known), "_value": expression})
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)["_value"]  # type: ignore[index,call-overload]
