"""Checks the values that a term or a callback logs."""

import re
from numbers import Real

import torch
from torch import Tensor

from kdbench.errors import UserError


def loggable(owner: str, name: str, value: object, device: torch.device) -> Tensor:
    """Returns the value as a scalar on the device, without waiting for that. `owner` is for messages."""
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
        raise UserError(f"{owner} logs under the name {name!r}. Use letters, digits, _, . and - alone.")
    if isinstance(value, Tensor) and value.numel() == 1:
        if value.device.type == device.type:
            return value.detach().to(torch.float32, copy=True).reshape(())
        value = value.item()
    if not isinstance(value, Real):
        raise UserError(f"{owner} logs {name}, which is not one number. Take a mean or a sum.")
    return torch.full((), float(value), dtype=torch.float32, device=device)
