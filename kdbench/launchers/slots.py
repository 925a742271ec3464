"""How a machine, or a SLURM job, is divided between runs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from kdbench.errors import UserError
from kdbench.launchers.ranks.seats import usable_cores
from kdbench.training.backend.devices import choose_device
from kdbench.training.settings import Hardware, Slots

_MOST_CPU_SLOTS = 8
_BYTES_PER_SLOT = 4e9  # a run with BERT-base


@dataclass(frozen=True)
class Slot:
    """The GPUs and the CPU threads on which one run trains at a time."""

    gpu: str | None  # as CUDA_VISIBLE_DEVICES names it, or one for each rank
    threads: int  # of each rank
    ranks: int = 1

    @property
    def environment(self) -> dict[str, str]:
        threads = dict.fromkeys(
            ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), str(self.ranks * self.threads)
        )
        return threads | {"CUDA_VISIBLE_DEVICES": self.gpu or ""}


class JobSlot(Slot):
    """A slot in a SLURM job, whose environment already says which GPU and how many threads."""

    @property
    def environment(self) -> dict[str, str]:
        return {}


def divide_job(settings: Slots) -> list[Slot]:
    """Returns the slots of this SLURM job, one for each run that shares its GPU."""
    return [
        JobSlot(os.getenv("CUDA_VISIBLE_DEVICES") or None, torch.get_num_threads())
    ] * settings.runs_per_gpu


def divide_machine(hardware: Hardware, settings: Slots) -> list[Slot]:
    """Returns the slots of this machine.

    They do not depend on the number of runs, since other thread counts would round otherwise.
    """
    if ":" in hardware.device:
        raise UserError(
            f"hardware.device={hardware.device}: hardware=local uses every visible GPU. "
            "Choose them with CUDA_VISIBLE_DEVICES."
        )
    choose_device(hardware)
    ranks = hardware.devices_per_run
    cores = usable_cores() // ranks  # for one rank of each slot
    slot_gpus: Sequence[str | None]
    if gpus := visible_gpus() if hardware.device != "cpu" else []:
        firsts = range(0, max(1, len(gpus) - ranks + 1), ranks)  # a dry run may ask for more than there are
        teams = [",".join(gpus[first : first + ranks]) for first in firsts]
        slot_gpus = [*teams * settings.runs_per_gpu][: settings.slots]
    elif settings.slots or hardware.threads:
        slot_gpus = [None] * (settings.slots or max(1, cores // (hardware.threads or 1)))
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        slot_gpus = [None] * max(1, min(cores, _MOST_CPU_SLOTS, int(memory // (ranks * _BYTES_PER_SLOT))))
    return [Slot(gpu, hardware.threads or max(1, cores // len(slot_gpus)), ranks) for gpu in slot_gpus]


def visible_gpus() -> list[str]:
    """Returns the visible GPUs, as CUDA_VISIBLE_DEVICES names them."""
    count, named = torch.cuda.device_count(), os.getenv("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in named.split(",")][:count] if named else list(map(str, range(count)))
