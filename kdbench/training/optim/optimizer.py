"""AdamW with clipping and fp16 loss scaling, and the schedule from which the sampler takes its rates."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from kdbench.training.optim.sparse_embedding import SparseEmbeddingUpdate
from kdbench.training.settings import TrainOptions


def schedule(options: TrainOptions, step: int, total_steps: int) -> float:
    """Returns the share of the peak learning rate at a step from 0, as in transformers' schedules."""
    warmup = math.ceil(round(options.warmup * total_steps, 6))
    if step < warmup:
        return step / warmup
    done = (step - warmup) / (total_steps - warmup)
    return {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}[
        options.schedule
    ]


class Optimizer:
    """Fused AdamW, with gradient clipping and, under fp16, loss scaling."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        options: TrainOptions,
        scale_loss: bool = False,
        embedding: SparseEmbeddingUpdate | None = None,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._options, self._embedding = options, embedding
        self._updated = [embedding.rows if embedding and p is embedding.table else p for p in self.parameters]
        # As in BERT's own training, biases and layer norms do not decay.
        groups = [
            {"params": [p for p in self._updated if p.ndim > 1], "weight_decay": options.weight_decay},
            {"params": [p for p in self._updated if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adamw = torch.optim.AdamW(groups, fused=True)
        self.scaler = torch.amp.GradScaler(self.parameters[0].device.type, enabled=scale_loss)

    def backward(self, loss: Tensor) -> None:
        """Adds to the gradients of this optimiser's parameters, and of no others."""
        if loss.requires_grad:  # a step may run none of them
            self.scaler.scale(loss).backward(inputs=self.parameters)

    def step(self, lr: float) -> Tensor:
        """Applies and clears the gradients. Returns their norm before clipping."""
        if self._embedding:
            self._embedding.take_gradient()
        gradients = [parameter.grad for parameter in self._updated if parameter.grad is not None]
        if not gradients:
            return self.parameters[0].new_zeros(())
        for group in self.adamw.param_groups:
            group["lr"] = lr
        self.scaler.unscale_(self.adamw)
        norm = _total_norm(gradients)
        if (clip := self._options.clip) is not None:
            self._clip(norm, clip)
        self.scaler.step(self.adamw)
        self.scaler.update()
        if self._embedding and self._embedding.rows.grad is not None:
            self._embedding.write_back(decay=lr * self._options.weight_decay)
        self.adamw.zero_grad()
        return norm

    def _clip(self, norm: Tensor, clip: float) -> None:
        if self.scaler.is_enabled():
            nn.utils.clip_grads_with_norm_(self._updated, clip, norm)
        else:  # the fused kernel divides by this as it goes, which saves a pass over the gradients
            vars(self.adamw)["grad_scale"] = ((norm + 1e-6) / clip).clamp_min(1).float()

    def reset_state(self) -> None:
        """Drops Adam's moments, as a new optimiser would have none."""
        self.adamw.state.clear()

    def state_dict(self) -> dict[str, Any]:
        ids = self._embedding.ids if self._embedding else None
        return {"adamw": self.adamw.state_dict(), "scaler": self.scaler.state_dict(), "rows": ids}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores Adam's moments and the loss scale. Load the model's weights first."""
        self.adamw.load_state_dict(state["adamw"])
        for parameter, moments in self.adamw.state.items():  # saved on another kind of device
            for name in ("exp_avg", "exp_avg_sq"):
                if (saved := moments[name]).shape != parameter.shape and self._embedding:
                    moments[name] = saved[self._embedding.ids]
                elif saved.shape != parameter.shape:
                    moments[name] = torch.zeros_like(parameter).index_copy_(
                        0, state["rows"].to(saved.device), saved
                    )
        self.scaler.load_state_dict(state["scaler"])
        if self._embedding:
            self._embedding.read()


def _total_norm(gradients: list[Tensor]) -> Tensor:
    if gradients[0].device.type != "cpu":
        return nn.utils.get_total_norm(gradients)
    # On a CPU the norm of a whole tensor uses one thread, and those of its rows all.
    norm: Tensor = torch.cat([gradient.norm(dim=-1).flatten() for gradient in gradients]).norm()
    return norm
