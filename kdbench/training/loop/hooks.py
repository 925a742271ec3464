"""Calls a run's callbacks, and gathers their logged values and their state."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from kdbench.console import log
from kdbench.errors import UserError
from kdbench.schema import TARGET
from kdbench.terms.logged import loggable
from kdbench.terms.plugins import checked_options, find
from kdbench.training.loop.callback import Callback, Training
from kdbench.training.loop.step import Step
from kdbench.training.settings import FOLLOWS_SCORES

_PLAIN = (int, float, bool, str, bytes, type(None))  # what loads with `weights_only`, besides tensors


def build_callback(plugin: Mapping[str, Any]) -> Callback:
    """Returns the callback that the section names. Raises UserError if it is none."""
    kind = find(plugin[TARGET])
    if not (inspect.isclass(kind) and issubclass(kind, Callback)):
        raise UserError(f"{plugin[TARGET]} is not a subclass of kdbench.Callback.")
    if (kind.state_dict is Callback.state_dict) != (kind.load_state_dict is Callback.load_state_dict):
        raise UserError(f"{plugin[TARGET]} needs both state_dict and load_state_dict in order to resume.")
    return kind(**checked_options(kind, {key: own for key, own in plugin.items() if key != FOLLOWS_SCORES}))


@dataclass
class Hooks:
    """The callbacks of one run. They are called in the order of their names, which is in the run's id."""

    callbacks: dict[str, Callback]
    step: Step
    total_steps: int
    folder: Path
    _logged: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._frozen = [own for own in self.step.student.network.parameters() if not own.requires_grad]

    def call(self, hook: str, steps_taken: int, stop: Callable[[], None], *arguments: Any) -> None:
        terms = {term.name: term.module for term in self.step.objective.terms}
        seen = (self.step.student.network.model, terms, steps_taken, self.total_steps, self.folder)
        for name, callback in sorted(self.callbacks.items()):
            self.step.reseed("callback", name, hook, steps_taken)
            getattr(callback, hook)(
                Training(*seen, partial(self._log, name), stop, self.step.group.is_first), *arguments
            )
        self._warn_of_unfrozen()

    def _warn_of_unfrozen(self) -> None:
        """Warns, once, if a callback has unfrozen a parameter that the optimiser does not hold."""
        if any(parameter.requires_grad for parameter in self._frozen):
            self._frozen = []
            log.warning(
                "a callback unfreezes what train.freeze or the method has frozen, but that never trains. "
                "To unfreeze gradually, leave train.freeze out, and freeze in the callback too."
            )

    def take_logged(self) -> dict[str, Tensor]:
        """Returns the values that were logged since the last call, under their keys in the curve."""
        logged, self._logged = self._logged, {}
        return logged

    def state_dict(self) -> dict[str, Any]:
        states = {name: callback.state_dict() for name, callback in sorted(self.callbacks.items())}
        for name, state in states.items():
            for leaf in pytree.tree_leaves(state):
                if not (isinstance(leaf, Tensor) or type(leaf) in _PLAIN):
                    raise UserError(
                        f"the state of the callback {name} holds a {type(leaf).__name__}, which a checkpoint "
                        "cannot. Make it tensors, numbers and texts, in lists and dicts."
                    )
        on_device = [isinstance(leaf, Tensor) and not leaf.is_cpu for leaf in pytree.tree_leaves(states)]
        return {"states": states, "on_device": on_device}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores each callback's state, with the tensors that were on the model's device there again."""
        (leaves, layout), device = pytree.tree_flatten(state["states"]), self.step.student.network.device
        placed = [
            leaf.to(device) if was else leaf for leaf, was in zip(leaves, state["on_device"], strict=True)
        ]
        for name, own in pytree.tree_unflatten(placed, layout).items():
            self.callbacks[name].load_state_dict(own)
        self._logged = {}  # the curve has what `on_start` logged in the first attempt

    def _log(self, callback: str, name: str, value: Tensor | float) -> None:
        device = self.step.student.network.device
        self._logged[f"callbacks/{callback}/{name}"] = loggable(
            f"the callback {callback}", name, value, device
        )
