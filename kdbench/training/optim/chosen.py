"""Builds the optimiser that `train.optimizer` names."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import torch
from torch import Tensor

from kdbench.errors import UserError, first_line
from kdbench.schema import TARGET
from kdbench.terms.plugins import checked_options, find, parameters_of, takes

ParameterGroup = dict[str, Any]

SUPPLIED = ("lr", "weight_decay")  # by kdbench's own keys
_VECTOR, _MATRIX = (3,), (3, 3)


@dataclass
class Pair:
    """Two optimisers that step as one, so that an overflow in fp16 skips both."""

    members: tuple[torch.optim.Optimizer, torch.optim.Optimizer]

    @property
    def param_groups(self) -> list[ParameterGroup]:
        return [group for member in self.members for group in member.param_groups]

    def step(self) -> None:
        for member in self.members:
            member.step()

    def zero_grad(self) -> None:
        for member in self.members:
            member.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"members": [member.state_dict() for member in self.members]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for member, own in zip(self.members, state["members"], strict=True):
            member.load_state_dict(own)


class ChosenOptimizer:
    """A class of optimiser with its options. Raises UserError unless it passes a trial on small tensors."""

    def __init__(self, plugin: Mapping[str, Any]) -> None:
        self.name, self._kind = plugin[TARGET], find(plugin[TARGET])
        if not (inspect.isclass(self._kind) and issubclass(self._kind, torch.optim.Optimizer)):
            raise UserError(f"{self.name} is not a subclass of torch.optim.Optimizer.")
        closure = parameters_of(self._kind.step).get("closure")
        if closure and closure.default is closure.empty:
            raise UserError(
                f"{self.name} needs a closure, to take the loss several times a step. kdbench takes it once. "
                "Choose another optimiser."
            )
        self.options = checked_options(self._kind, plugin, leading=1, supplied=SUPPLIED)
        with torch.random.fork_rng([]):
            self.takes_only_matrices = self._failure(_MATRIX, _VECTOR) is not None
            if self.takes_only_matrices and (cause := self._failure(_MATRIX)):
                raise UserError(
                    f"{self.name} fails a trial of a step on dense gradients and of resuming: {cause}. "
                    "Change "
                    "its options, or choose another optimiser."
                )

    @property
    def takes_weight_decay(self) -> bool:
        return takes(self._kind, "weight_decay")

    def build(self, groups: list[ParameterGroup], matrices: Collection[Tensor]) -> Any:
        """Returns the optimiser. One such as Muon gets only `matrices`, and AdamW takes the rest."""
        if not self.takes_only_matrices:
            return self._over(groups)
        inside, outside = (
            [group | {"params": [p for p in group["params"] if (p in matrices) == is_in]} for group in groups]
            for is_in in (True, False)
        )
        adamw = torch.optim.AdamW(outside)
        return Pair((self._over(inside), adamw)) if any(group["params"] for group in inside) else adamw

    def _over(self, groups: list[ParameterGroup]) -> torch.optim.Optimizer:
        rate = {"lr": groups[0]["lr"]} if takes(self._kind, "lr") else {}
        filled = [dict(group) for group in groups if group["params"]]
        optimizer: torch.optim.Optimizer = self._kind(filled, **rate, **self.options)
        return optimizer

    def _failure(self, *shapes: tuple[int, ...]) -> str | None:
        """Returns why it cannot step and resume with parameters of these shapes, or None if it can."""
        parameters = [torch.ones(shape, requires_grad=True) for shape in shapes]
        groups, saved = [{"params": parameters, "lr": 1e-3, "weight_decay": 0.0}], BytesIO()
        try:
            optimizer = self._over(groups)
            for parameter in parameters:
                parameter.grad = torch.ones_like(parameter)
            optimizer.step()
            torch.save(optimizer.state_dict(), saved)
            self._over(groups).load_state_dict(torch.load(BytesIO(saved.getvalue()), weights_only=True))
        except Exception as error:  # each optimiser refuses in its own way
            return first_line(error).rstrip(".")
        return None
