"""A method file's arithmetic: `${mul:a,b}`, `${sub:a,b}` and `${pick:key,{a:1,b:2},default}`.

`${world_size:}` is the number of processes that torchrun has started, or 1.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from omegaconf import OmegaConf

_OPERATIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mul": math.prod,
    "sub": lambda numbers: numbers[0] - sum(numbers[1:]),
}


def register_arithmetic() -> None:
    """Registers `mul`, `sub`, `pick` and `world_size` as OmegaConf resolvers."""
    for name, operation in _OPERATIONS.items():
        OmegaConf.register_new_resolver(name, partial(_calculate, operation), replace=True)
    OmegaConf.register_new_resolver("pick", _pick, replace=True)
    OmegaConf.register_new_resolver("world_size", _world_size, replace=True)


def _world_size() -> int:
    size = os.getenv("WORLD_SIZE", "")
    return int(size) if size.isdecimal() else 1  # a launch refuses any other text


def _pick(key: Any, options: Mapping[Any, Any], *default: Any) -> Any:
    if str(key) not in options and not default:
        raise ValueError(f"{key} is not one of {', '.join(options)}")
    return options.get(str(key), *default)


def _calculate(operation: Callable[[Sequence[float]], float], *operands: Any) -> Any:
    for operand in operands:
        if type(operand) not in (int, float):
            return operand  # validation refuses it, and names the knob that it came from
    # Rounded, so that 1 - 0.9 and 0.1 give one run id.
    return float(f"{operation(operands):.12g}")
