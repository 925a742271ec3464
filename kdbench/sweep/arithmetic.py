"""`${mul:a,b}` and `${sub:a,b}`, with which a method file writes its weights in its paper's symbols."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from omegaconf import OmegaConf

_OPERATIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mul": math.prod,
    "sub": lambda numbers: numbers[0] - sum(numbers[1:]),
}


def register_arithmetic() -> None:
    for name, operation in _OPERATIONS.items():
        OmegaConf.register_new_resolver(name, partial(_calculate, operation), replace=True)


def _calculate(operation: Callable[[Sequence[float]], float], *operands: Any) -> Any:
    for operand in operands:
        if type(operand) not in (int, float):
            return operand  # validation refuses it, and names the knob that it came from
    # Rounded, so that 1 - 0.9 and 0.1 give one run id.
    return float(f"{operation(operands):.12g}")
