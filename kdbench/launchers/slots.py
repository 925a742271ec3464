"""How a machine, or a SLURM job, is divided between runs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from kdbench.errors import UserError
from kdbench.training.backend.devices import choose_device
from kdbench.training.settings import Hardware, Slots

_MOST_CPU_SLOTS = 8
_BYTES_PER_SLOT = 4e9  # a run with BERT-base


@dataclass(frozen=True)
class Slot:
    gpu: str | None  # as CUDA_VISIBLE_DEVICES names it
    threads: int

    @property
    def environment(self) -> dict[str, str]:
        threads = dict.fromkeys(
            ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), str(self.threads)
        )
        return threads | {"CUDA_VISIBLE_DEVICES": self.gpu or ""}


class JobSlot(Slot):
    """A place in a SLURM job, whose own environment already says which GPU and how many threads."""

    @property
    def environment(self) -> dict[str, str]:
        return {}


def divide_job(wish: Slots) -> list[Slot]:
    return [JobSlot(os.getenv("CUDA_VISIBLE_DEVICES") or None, torch.get_num_threads())] * wish.runs_per_gpu


def divide_machine(hardware: Hardware, wish: Slots) -> list[Slot]:
    """It does not depend on the number of runs, since other thread counts would round otherwise."""
    if ":" in hardware.device:
        raise UserError(
            f"hardware.device={hardware.device}: hardware=local uses every visible GPU. "
            "Choose them with CUDA_VISIBLE_DEVICES."
        )
    choose_device(hardware)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    places: Sequence[str | None]
    if gpus := visible_gpus() if hardware.device != "cpu" else []:
        places = [*gpus * wish.runs_per_gpu][: wish.slots]
    elif wish.slots or hardware.threads:
        places = [None] * (wish.slots or max(1, cores // (hardware.threads or 1)))
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        places = [None] * max(1, min(cores, _MOST_CPU_SLOTS, int(memory // _BYTES_PER_SLOT)))
    return [Slot(place, hardware.threads or max(1, cores // len(places))) for place in places]


def visible_gpus() -> list[str]:
    count, named = torch.cuda.device_count(), os.getenv("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in named.split(",")][:count] if named else list(map(str, range(count)))
