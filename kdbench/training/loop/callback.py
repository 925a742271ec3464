"""The interface of a user's callback, and what it sees of its run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from kdbench.terms.base import Term


@dataclass(frozen=True)
class Training:
    """A run in training, as a callback's hook sees it."""

    model: PreTrainedModel  # the one that trains. A hook may change its weights in place
    terms: Mapping[str, Term]
    step: int  # the steps taken, over all phases
    total_steps: int
    folder: Path  # the run's
    log: Callable[[str, Tensor | float], None]  # adds a number to the curve, as `callbacks/CALLBACK/name`
    stop: Callable[[], None]  # ends training after this step. The run is then scored and stored
    is_writer: bool = True  # of several processes that train one run, only this one should write files


class Callback:
    """Code that runs at fixed points of training. A subclass overrides the hooks that it needs.

    The constructor's arguments are its options in the config. Planning builds it to check them, so the
    constructor should be cheap. Draws from torch's generator resume exactly.
    """

    def on_start(self, training: Training) -> None:
        """Sets up, with the model as it starts. On resuming it runs again, before the state is loaded."""

    def before_step(self, training: Training) -> None:
        """Runs before each step's forward pass."""

    def after_step(self, training: Training) -> None:
        """Runs after each update of the weights."""

    def on_score(self, training: Training, metrics: Mapping[str, Mapping[str, float]]) -> None:
        """Runs after each scoring during training. `metrics` go by split, and then by name."""

    def on_end(self, training: Training) -> None:
        """Runs once the model has its selected weights. What it leaves is scored and saved."""

    def state_dict(self) -> dict[str, Any]:
        """Returns what a checkpoint must hold: tensors, numbers and texts, also in lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores what `state_dict` gave."""
