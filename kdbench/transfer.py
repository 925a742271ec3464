"""Moves tensors to a device without making the host wait for it."""

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Returns the tensor on the device, without waiting for a copy to a GPU.

    From pinned memory the copy is queued, so the host goes on to prepare the next batches.
    """
    if tensor.device.type != "cpu" or device.type == "cpu":
        return tensor.to(device)
    return (tensor.pin_memory() if wants_pinned(device) else tensor).to(device, non_blocking=True)


def wants_pinned(device: torch.device) -> bool:
    """Whether copies to the device should start from pinned memory. `to_device` pins only what is not yet."""
    return device.type == "cuda"
