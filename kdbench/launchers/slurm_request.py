"""What a SLURM job asks for."""

from typing import Any

from kdbench.errors import UserError
from kdbench.launchers.jobs import SPLIT_JOB
from kdbench.training.settings import Cluster, Slots

_RENAMED = {"name": "job_name", "timeout_min": "time", "mem_gb": "mem", "tasks_per_node": "ntasks_per_node"}


def request(
    launcher: dict[str, Any], cluster: Cluster, slots: Slots, is_shared: bool = True, devices: int = 1
) -> dict[str, Any]:
    """Returns the submitit launcher's parameters with `hardware` laid over them, under sbatch's names.

    With `is_shared`, the job's cores are divided between `runs_per_gpu` runs. That changes only their
    threads. A run on several `devices` has one task a node, with the GPU and the cores of one run for each.
    """
    given = cluster.model_dump(include={"partition", "account", "qos", "constraint"}) | {
        "timeout_min": cluster.minutes,
        "cpus_per_task": cluster.cpus,
        "mem_gb": cluster.memory_gb,
        "array_parallelism": cluster.max_parallel,
    }
    merged: dict[str, Any] = launcher | {key: value for key, value in given.items() if value is not None}
    per_node = devices // cluster.nodes
    if cluster.gpus and not (merged["gres"] or merged["gpus_per_node"]):
        merged["gres"] = ":".join(filter(None, ["gpu", cluster.gpu_type, str(cluster.gpus * per_node)]))
    if merged["cpus_per_task"] and not cluster.cpus:  # a run needs a core to feed the GPU
        merged["cpus_per_task"] = max(merged["cpus_per_task"], slots.runs_per_gpu)
    if devices > 1:
        merged |= {"nodes": cluster.nodes, "tasks_per_node": 1}
        merged["cpus_per_task"] = (merged["cpus_per_task"] or 1) * per_node
    # srun does not inherit the job's cores, and PyTorch would take the whole node's.
    cores = merged["cpus_per_task"] or 1
    threads = max(1, cores // slots.runs_per_gpu) if is_shared else cores
    merged["setup"] = [
        f"export SRUN_CPUS_PER_TASK={cores} OMP_NUM_THREADS={threads} MKL_NUM_THREADS={threads}",
        "export SLURM_EXPORT_ENV=ALL",  # else `--export=NONE` would undo these lines too
        *[f"export {SPLIT_JOB}=1 SLURM_KILL_BAD_EXIT=1"] * (devices > 1),  # a task's death ends the others
        *(merged["setup"] or ()),
        *cluster.setup,
    ]
    merged["signal_delay_s"] = min(merged["signal_delay_s"], 15 * merged["timeout_min"])
    merged["additional_parameters"] = {"requeue": True, **merged["additional_parameters"]}
    merged["mem_gb"] = merged["mem_gb"] and f"{merged['mem_gb']}G"
    merged["wckey"] = None  # submitit's own is refused where keys are enforced
    return {_RENAMED.get(key, key): value for key, value in merged.items()}


def students_per_job(cluster: Cluster, slots: Slots) -> int:
    """Returns how many student runs share one SLURM job."""
    if 1 < cluster.runs_per_job < slots.runs_per_gpu:
        raise UserError(
            f"hardware.runs_per_gpu={slots.runs_per_gpu} needs that many runs in a job, but "
            f"hardware.runs_per_job={cluster.runs_per_job}. Raise runs_per_job, or leave it out."
        )
    return max(cluster.runs_per_job, slots.runs_per_gpu)
