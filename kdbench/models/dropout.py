"""Dropout with cheaper draws. On a CPU, PyTorch's own take a tenth of a step."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 2**16  # so a rate is met to within 0.00001


def dropout(values: Tensor, rate: float) -> Tensor:
    """Applies dropout. On a CPU it draws 16 bits an element, from a fast generator that torch's seeds."""
    if torch.compiler.is_compiling() or values.device.type != "cpu" or not 1e-4 < rate < 1 - 1e-4:
        return functional.dropout(values, rate)
    dropped = round(rate * _LEVELS)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
    kept = torch.from_numpy((draws >= dropped).view(np.uint8)).view(values.shape)
    return values * kept.to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))


class Dropout(nn.Dropout):
    """An `nn.Dropout` that uses `dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training and self.p else input


def use_cheap_dropout(model: nn.Module) -> None:
    """Replaces every `nn.Dropout` in the model with `Dropout`."""
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, Dropout(module.p).train(module.training))
