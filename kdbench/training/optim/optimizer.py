"""The optimiser with clipping and fp16 loss scaling, and the three schedules that need no scheduler."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from kdbench.training.distributed.gradients import backward_for
from kdbench.training.distributed.group import ALONE, Group
from kdbench.training.optim.chosen import ChosenOptimizer, ParameterGroup
from kdbench.training.optim.sparse_embedding import SparseEmbeddingUpdate
from kdbench.training.settings import TrainOptions


def warmup_steps(share: float, total_steps: int) -> int:
    return math.ceil(round(share * total_steps, 6))


def schedule(options: TrainOptions, step: int, total_steps: int) -> float:
    """Returns the share of the peak learning rate at a step from 0, as in transformers' schedules."""
    warmup = warmup_steps(options.warmup, total_steps)
    if step < warmup:
        return step / warmup
    done = (step - warmup) / (total_steps - warmup)
    return {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}[
        str(options.schedule)
    ]


@dataclass(frozen=True)
class Rate:
    """A parameter's learning rate: a multiple of the step's, or a peak of its own on the same schedule."""

    scale: float = 1.0
    peak: float | None = None

    def at(self, lr: float, lr_factor: float) -> float:
        return self.scale * lr if self.peak is None else self.peak * lr_factor


@dataclass(frozen=True)
class Choice:
    """An optimiser in place of fused AdamW, with what it is built from."""

    optimizer: ChosenOptimizer
    peak_lr: float  # some read it when they are built
    matrices: Collection[Tensor]  # of the blocks, for one that takes nothing else


class Optimizer:
    """Fused AdamW or a chosen optimiser, with gradient clipping and, under fp16, loss scaling."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        options: TrainOptions,
        scale_loss: bool = False,
        embedding: SparseEmbeddingUpdate | None = None,
        rates: Mapping[Tensor, Rate] | None = None,
        choice: Choice | None = None,
        group: Group = ALONE,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._options, self._embedding, self._choice = options, embedding, choice
        self._updated = [embedding.rows if embedding and p is embedding.table else p for p in self.parameters]
        self._rates = {
            updated: (rates or {}).get(parameter, Rate())
            for parameter, updated in zip(self.parameters, self._updated, strict=True)
        }
        # Its name is a checkpoint's key. With a `choice` it is that optimiser.
        self.adamw = self._built()
        self.scaler = torch.amp.GradScaler(self.parameters[0].device.type, enabled=scale_loss)
        self._backward = backward_for(group, embedding.table if embedding else None)

    def _built(self) -> Any:
        groups: list[ParameterGroup] = []
        for rate in dict.fromkeys(self._rates.values()):
            members = [parameter for parameter in self._updated if self._rates[parameter] == rate]
            first = {"lr": rate.at(self._choice.peak_lr, 1)} if self._choice else {}
            # As in BERT's own training, biases and layer norms do not decay.
            groups += [
                {
                    "params": [p for p in members if p.ndim > 1],
                    "weight_decay": self._options.weight_decay,
                    **first,
                },
                {"params": [p for p in members if p.ndim <= 1], "weight_decay": 0.0, **first},
            ]
        if self._choice:
            return self._choice.optimizer.build(groups, self._choice.matrices)
        return torch.optim.AdamW(groups, fused=True)

    def backward(self, loss: Tensor, is_last: bool = True) -> None:
        """Adds to the gradients of this optimiser's parameters, and of no others.

        After a step's last batch, they are the mean over the ranks.
        """
        # A callback may have frozen some.
        if trained := [parameter for parameter in self.parameters if parameter.requires_grad]:
            self._backward(self.scaler.scale(loss), trained, is_last)

    def step(self, lr: float, lr_factor: float = 1.0) -> Tensor:
        """Applies and clears the gradients. Returns their norm before clipping.

        `lr_factor` is the share of its peak that `lr` is, for the parameters with a peak of their own.
        """
        if self._embedding:
            self._embedding.take_gradient()
        gradients = [parameter.grad for parameter in self._updated if parameter.grad is not None]
        if not gradients:
            return self.parameters[0].new_zeros(())
        for group in self.adamw.param_groups:
            group["lr"] = self._rates[group["params"][0]].at(lr, lr_factor) if group["params"] else lr
        self.scaler.unscale_(self.adamw)
        norm = _total_norm(gradients)
        if (clip := self._options.clip) is not None:
            self._clip(norm, clip)
        self.scaler.step(self.adamw)
        self.scaler.update()
        if self._embedding and (rows := self._embedding.rows).grad is not None:
            self._embedding.write_back(decay=self._rates[rows].at(lr, lr_factor) * self._options.weight_decay)
        self.adamw.zero_grad()
        return norm

    def _clip(self, norm: Tensor, clip: float) -> None:
        if self.scaler.is_enabled() or self._choice:
            nn.utils.clip_grads_with_norm_(self._updated, clip, norm)
        else:  # the fused kernel divides by this as it goes, which saves a pass over the gradients
            vars(self.adamw)["grad_scale"] = ((norm + 1e-6) / clip).clamp_min(1).float()

    def reset_state(self) -> None:
        """Drops the moments, as a new optimiser would have none."""
        if self._choice:  # some fill their state when they are built
            self.adamw = self._built()
        else:
            self.adamw.state.clear()

    def state_dict(self) -> dict[str, Any]:
        ids = self._embedding.ids if self._embedding else None
        return {"adamw": self.adamw.state_dict(), "scaler": self.scaler.state_dict(), "rows": ids}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores the moments and the loss scale. Load the model's weights first."""
        self.adamw.load_state_dict(state["adamw"])
        for parameter, moments in () if self._choice else self.adamw.state.items():
            for name in ("exp_avg", "exp_avg_sq"):  # their shapes differ if another kind of device saved them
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
