"""Chooses the device and its arithmetic, and seeds it."""

import ctypes
import os
import platform
from functools import cache
from importlib.metadata import distributions
from typing import Any

import torch

from kdbench.console import log
from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.training.backend.commit import source_commit
from kdbench.training.backend.matmul import limit_kept_kernels, reset_matmul_precision, uses_onednn
from kdbench.training.settings import Hardware, Precision

AUTOCAST = {"fp32": None, "tf32": None, "bf16": torch.bfloat16, "fp16": torch.float16}

_LIBRARIES = ("kdbench", "torch", "transformers", "tokenizers", "datasets", "hydra-core", "wandb", "numpy")
_DEFAULT_THREADS = torch.get_num_threads()


def choose_device(hardware: Hardware) -> torch.device:
    """Returns the device that `hardware` names. It takes no GPU memory, so a launcher may call it."""
    gpus = torch.cuda.device_count()
    device = torch.device(hardware.device.replace("auto", "cuda" if gpus else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise UserError(
            f"hardware.device={hardware.device}, but PyTorch {torch.__version__} sees {gpus} GPUs here. "
            "Use hardware=cpu, or check CUDA_VISIBLE_DEVICES and the driver."
        )
    if device.type == "cuda":
        # cuDNN's attention, which an H100 prefers, builds a plan for each shape, and batches have hundreds.
        torch.backends.cuda.enable_cudnn_sdp(False)
    return device


def default_threads() -> int:
    """Returns the number of threads that PyTorch chose when it started."""
    return _DEFAULT_THREADS


def make_current(device: torch.device) -> None:
    """Makes a GPU this thread's current one.

    Else whatever names no GPU, such as a synchronisation, goes to GPU 0.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)


def use_hardware(hardware: Hardware) -> torch.device:
    """Sets this process up for a run, and returns its device.

    It sets all that an earlier run in this process may have set.
    """
    device = choose_device(hardware)
    if hardware.device == "auto" and device.type == "cpu" and os.getenv("SLURM_STEP_GPUS"):
        log.warning("SLURM gave this job a GPU, but PyTorch sees none, so it runs on the CPU.")
    make_current(device)
    if device.type == "cuda":
        _advise_on_precision(device, hardware.precision)
    torch.set_num_threads(hardware.threads or _DEFAULT_THREADS)
    _reuse_freed_memory()
    limit_kept_kernels(device, hardware)
    reset_matmul_precision(device, hardware)
    return device


@cache
def _advise_on_precision(device: torch.device, precision: Precision) -> None:
    """Logs, once a process, if another precision suits the current GPU better."""
    name = torch.cuda.get_device_name(device)
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        log.warning(f"the {name} only emulates bf16, which is slow. Use hardware.precision=fp16.")
    elif precision == "tf32" and not torch.cuda.is_tf32_supported():
        log.warning(f"the {name} has no TF32, so it multiplies in fp32. hardware.precision=fp16 is faster.")
    elif precision == "fp32" and torch.cuda.is_tf32_supported():
        log.info(
            f"  note: the {name} multiplies several times as fast with hardware.precision=tf32 or bf16, "
            "which round more coarsely and give other run ids"
        )


def _reuse_freed_memory() -> None:
    """Makes glibc keep the memory that is freed.

    Else glibc hands large blocks back, and a step spends a tenth of its time on getting new pages.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mapped_blocks = -1, -4  # their numbers in malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(most_mapped_blocks, 0)


def require_working_gpu() -> None:
    """Raises if the GPU has met one of the CUDA errors that make every later call of the process fail."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def reseed(device: torch.device, *purpose: Any) -> None:
    """Makes the draws that follow depend on `purpose` alone, not on what ran before."""
    seed = derive_seed(*purpose)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed_all(seed)


def derive_seed(*purpose: Any) -> int:
    """Returns a seed that depends on `purpose` alone."""
    return int(digest_values(*purpose)[:15], 16)


def describe_hardware(device: torch.device, hardware: Hardware) -> dict[str, Any]:
    """Returns the value of `hardware` in result.json."""
    return {
        "device": device.type,
        "name": torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        **({"devices": hardware.devices_per_run} if hardware.devices_per_run > 1 else {}),
        "precision": hardware.precision,
        "onednn": uses_onednn(),
        "system": platform.platform(),
        "host": platform.node(),
        "visible_gpus": os.getenv("CUDA_VISIBLE_DEVICES"),
        "slurm_job": os.getenv("SLURM_JOB_ID"),
    }


@cache
def library_versions() -> dict[str, str]:
    """Returns the versions of Python and the main libraries, and kdbench's git `commit` if known."""
    installed = {name: found.version for name in _LIBRARIES for found in distributions(name=name)}
    commit = source_commit()
    return {"python": platform.python_version(), **installed, **({"commit": commit} if commit else {})}
