"""What a SLURM job asks for, and how a wave is cut into arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, TypeVar

from kdbench.errors import UserError
from kdbench.runs.slurm_queue import slurm
from kdbench.training.settings import Cluster

Item = TypeVar("Item")

_FLAGS = {"timeout_min": "time", "mem_gb": "mem"}  # where sbatch's name is not submitit's
_CHECKED = (
    "partition",
    "account",
    "qos",
    "constraint",
    "exclude",
    "gres",
    "cpus_per_task",
    "gpus_per_node",
    *_FLAGS,
)


def request(launcher: dict[str, Any], cluster: Cluster) -> dict[str, Any]:
    """The parameters of Hydra's submitit launcher, with the keys under `hardware` laid over them."""
    given = cluster.model_dump(include={"partition", "account", "qos", "constraint"}) | {
        "timeout_min": cluster.minutes,
        "cpus_per_task": cluster.cpus,
        "mem_gb": cluster.memory_gb,
        "array_parallelism": cluster.max_parallel,
    }
    merged: dict[str, Any] = launcher | {key: value for key, value in given.items() if value is not None}
    if cluster.gpus and not (merged["gres"] or merged["gpus_per_node"]):
        merged["gres"] = ":".join(filter(None, ["gpu", cluster.gpu_type, str(cluster.gpus)]))
    # srun does not inherit the job's cores, and PyTorch would take the whole node's.
    cores = merged["cpus_per_task"] or 1
    merged["setup"] = [
        f"export SRUN_CPUS_PER_TASK={cores} OMP_NUM_THREADS={cores}",
        *(merged["setup"] or ()),
        *cluster.setup,
    ]
    merged["signal_delay_s"] = min(merged["signal_delay_s"], 15 * merged["timeout_min"])
    merged["additional_parameters"] = {"requeue": True, **merged["additional_parameters"]}
    return merged


def check_request(parameters: dict[str, Any]) -> None:
    """Asks the cluster whether it could ever run such a job."""
    wanted = {_FLAGS.get(key, key): parameters[key] for key in _CHECKED if parameters[key] is not None}
    wanted |= {"mem": f"{wanted['mem']}G"} if "mem" in wanted else {}
    flags = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in (wanted | parameters["additional_parameters"]).items()
    ]
    slurm("sbatch", "--version")
    try:
        slurm("sbatch", "--test-only", *flags, "--wrap=true")
    except UserError as error:
        offers = slurm("sinfo", "--noheader", "--format=%P (%l, %c cpus, %m MB, gres %G)").splitlines()
        raise UserError(
            f"{error}\nThe job asks for {' '.join(flags)}.\nThe partitions are {'; '.join(offers[:12])}.\n"
            "Change hardware.partition, .account, .minutes, .gpus, .gpu_type, .cpus or .memory_gb."
        ) from error


def largest_array() -> int:
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", slurm("scontrol", "show", "config"))
    return max(1, min(map(int, limits), default=1000))


@dataclass(frozen=True)
class Array:
    tasks: range
    parallel: int
    after: int | None  # the array that must end first


def split_into_arrays(tasks: int, largest: int, parallel: int) -> list[Array]:
    """All are submitted at once, so that they need no launcher, yet at most `parallel` tasks run together."""
    count = ceil(tasks / largest)
    lanes = min(count, parallel)
    return [
        Array(
            range(index * tasks // count, (index + 1) * tasks // count),
            parallel // lanes + (index % lanes < parallel % lanes),
            index - lanes if index >= lanes else None,
        )
        for index in range(count)
    ]


def in_groups(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
