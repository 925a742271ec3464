"""AdamW with its schedule, clipping and fp16 loss scaling."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from kdbench.training.settings import TrainOptions


def schedule(options: TrainOptions, step: int, total_steps: int) -> float:
    """The share of the peak learning rate at a step, counted from 0, as in transformers' schedules."""
    warmup = math.ceil(round(options.warmup * total_steps, 6))
    if step < warmup:
        return step / warmup
    done = (step - warmup) / (total_steps - warmup)
    return {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}[
        options.schedule
    ]


class Optimizer:
    def __init__(self, parameters: Iterable[Tensor], options: TrainOptions, scale_loss: bool = False) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.clip = options.clip
        # As in BERT's own training, biases and layer norms do not decay.
        groups = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": options.weight_decay},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adamw = torch.optim.AdamW(groups, fused=True)
        self.scaler = torch.amp.GradScaler(self.parameters[0].device.type, enabled=scale_loss)

    def backward(self, loss: Tensor) -> None:
        """Adds to the gradients of this optimiser's parameters, and of no others."""
        if loss.requires_grad:  # a step may run none of them
            self.scaler.scale(loss).backward(inputs=self.parameters)

    def update(self, lr: float) -> Tensor:
        """Applies and clears the gradients. Gives their norm before clipping."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        if not gradients:
            return self.parameters[0].new_zeros(())
        for group in self.adamw.param_groups:
            group["lr"] = lr
        self.scaler.unscale_(self.adamw)
        norm = nn.utils.get_total_norm(gradients)
        if self.clip is not None:
            nn.utils.clip_grads_with_norm_(self.parameters, self.clip, norm)
        self.scaler.step(self.adamw)
        self.scaler.update()
        self.adamw.zero_grad()
        return norm

    def forget(self) -> None:
        """Drops Adam's moments, as a new optimiser would have none."""
        self.adamw.state.clear()

    def state_dict(self) -> dict[str, Any]:
        return {"adamw": self.adamw.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adamw.load_state_dict(state["adamw"])
        self.scaler.load_state_dict(state["scaler"])
