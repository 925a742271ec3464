"""Which ranks a process looks after, and the device and the threads of each."""

import os
from dataclasses import dataclass

import torch
from torch import distributed as dist

from kdbench.console import counted
from kdbench.errors import UserError
from kdbench.launchers.ranks.meeting import Meeting
from kdbench.training.backend.devices import choose_device, default_threads
from kdbench.training.distributed.group import Ranks
from kdbench.training.settings import Hardware


@dataclass(frozen=True)
class Place:
    """Where a process stands among the ranks of its runs."""

    size: int
    ranks: range  # those that it looks after
    first_gpu: int = 0  # among the visible ones. Each further rank takes the next
    meeting: Meeting | None = None  # with the other processes that srun or torchrun has started

    @property
    def hosts(self) -> int:
        """The number of such processes, but for the first."""
        return self.size // len(self.ranks) - 1

    def seat(self, rank: int, hardware: Hardware) -> Ranks:
        """Returns one of its ranks. `hardware.device` is `cpu` or `cuda`, as rank 0 has chosen."""
        gpu = self.first_gpu + self.ranks.index(rank)
        threads = hardware.threads or max(1, default_threads() // len(self.ranks))
        return Ranks(rank, self.size, "cpu" if hardware.device == "cpu" else f"cuda:{gpu}", threads)


def require_devices(hardware: Hardware, count: int) -> None:
    """Raises `UserError` unless this machine can give that many ranks a device each."""
    asked = f"hardware.devices_per_run={hardware.devices_per_run}"
    is_on_gpus = choose_device(hardware).type == "cuda"
    if not dist.is_available() or (is_on_gpus and not dist.is_nccl_available()):
        lacking = "NCCL" if dist.is_available() else "torch.distributed"
        raise UserError(f"{asked} needs {lacking}, which this build of PyTorch lacks. Install another.")
    if dist.is_initialized():
        raise UserError(
            f"{asked} opens torch.distributed's default group, which the calling program has open. Call "
            "destroy_process_group first."
        )
    if is_on_gpus and (gpus := torch.cuda.device_count()) < count:
        raise UserError(
            f"{asked} needs {count} GPUs on this machine, but PyTorch sees {gpus}. Lower it, or check "
            "CUDA_VISIBLE_DEVICES."
        )
    if not is_on_gpus and not hardware.threads and usable_cores() < count:
        raise UserError(
            f"{asked} needs {count} cores on this machine, which has {counted(usable_cores(), 'core')} and "
            "no GPU in use. Lower it, or set hardware.threads=1 to let the ranks share cores."
        )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
