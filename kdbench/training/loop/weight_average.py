"""The mean of a student's weights over some steps, by which a search scores it at a rung."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

_SAMPLES = 16  # more would cost a large model time, and change little


@dataclass
class WeightAverage:
    """Averages the weights after each of `steps` (Izmailov et al., 2018). Training never reads the mean."""

    network: nn.Module
    steps: list[int]
    count: int = 0
    mean: dict[str, Tensor] = field(default_factory=dict)  # on the CPU, to spare the device's memory
    score: float | None = None  # replaces the mean, so that a paused run's checkpoint is no larger

    @staticmethod
    def spread(after: int, last: int) -> list[int]:
        """Returns evenly spaced steps that lie behind `after`, and end with `last`."""
        span = max(1, last - after)
        return sorted({last - span * index // _SAMPLES for index in range(_SAMPLES)})

    @torch.no_grad()
    def observe(self, step: int) -> None:
        """Takes in the weights if `step`, the number of steps taken, is one of its own."""
        if step not in self.steps:
            return
        self.count += 1
        for name, weights in self._trained().items():
            if name in self.mean:
                self.mean[name].lerp_(weights.cpu(), 1 / self.count)
            else:
                self.mean[name] = weights.detach().to("cpu", copy=True)

    def scored_by(self, score: Callable[[], float]) -> float:
        """Calls `score` while the network has the mean weights, unless an earlier attempt has."""
        if self.score is None:
            self._swap()
            try:
                self.score = score()
            finally:
                self._swap()
            self.mean = {}
        return self.score

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "count": self.count, "mean": self.mean, "score": self.score}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["steps"] == self.steps:  # else it is an earlier rung's
            vars(self).update(state)

    @torch.no_grad()
    def _swap(self) -> None:
        trained = dict(self.network.named_parameters())  # a callback may have frozen some since
        for name, other in self.mean.items():
            self.mean[name] = trained[name].detach().to("cpu", copy=True)
            trained[name].copy_(other)

    def _trained(self) -> dict[str, Tensor]:
        return {name: weights for name, weights in self.network.named_parameters() if weights.requires_grad}
