"""Choosing the device and its arithmetic, and seeding it."""

import os
import platform
from typing import Any

import torch

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.training.settings import Hardware

AUTOCAST = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}

_DEFAULT_THREADS = torch.get_num_threads()


def choose_device(hardware: Hardware) -> torch.device:
    gpus = torch.cuda.device_count()
    device = torch.device(hardware.device.replace("auto", "cuda" if gpus else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise UserError(
            f"hardware.device={hardware.device}, but PyTorch {torch.__version__} sees {gpus} GPUs here. "
            "Use hardware=cpu, or check CUDA_VISIBLE_DEVICES and the driver."
        )
    return device


def use_threads(hardware: Hardware) -> None:
    torch.set_num_threads(hardware.threads or _DEFAULT_THREADS)


def reseed(device: torch.device, *purpose: Any) -> None:
    """Makes the draws that follow depend on `purpose` alone, not on what ran before."""
    seed = derive_seed(*purpose)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


def derive_seed(*purpose: Any) -> int:
    return int(digest_values(*purpose)[:15], 16)


def describe_hardware(device: torch.device, hardware: Hardware) -> dict[str, Any]:
    return {
        "device": device.type,
        "name": torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "precision": hardware.precision,
        "system": platform.platform(),
    }
