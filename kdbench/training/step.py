"""One update of the student."""

from typing import Any

import torch
from torch import Tensor

from kdbench.features import Batch
from kdbench.training.batches import Reader
from kdbench.training.devices import reseed
from kdbench.training.objective import LiveTeacher, Objective
from kdbench.training.optimizer import Optimizer
from kdbench.training.settings import Training


class Step:
    def __init__(
        self, student: Reader, teacher: LiveTeacher | None, objective: Objective, training: Training
    ) -> None:
        self.student, self.teacher, self.objective, self.training = student, teacher, objective, training
        self.optimizer = Optimizer(
            [*student.network.parameters(), *objective.parameters()],
            training.lr,
            training.train,
            scale_loss=student.network.autocast == torch.float16,
        )

    def __call__(self, number: int, batches: list[Batch], lr_share: float, watch: bool) -> dict[str, Tensor]:
        """Gives each term's value, `loss` and `grad_norm`, still on the device."""
        self.student.network.train()
        means: dict[str, Tensor] = {}
        for index, batch in enumerate(batches):
            reseed(self.student.network.device, self.training.seed, "step", number, index)
            loss, values = self.objective(self.student, self.teacher, batch, watch)
            self.optimizer.backward(loss / len(batches))
            for name, value in (values | {"loss": loss.detach()}).items():
                means[name] = means.get(name, 0) + value / len(batches)
        return means | {"grad_norm": self.optimizer.update(lr_share)}

    def stateful(self) -> dict[str, Any]:
        """What a checkpoint must hold: objects with `state_dict` and `load_state_dict`."""
        return {"student": self.student.network, "terms": self.objective, "optimizer": self.optimizer}
