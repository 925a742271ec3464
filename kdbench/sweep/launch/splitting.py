"""Refuses, before launch, the runs on several devices that cannot be had."""

from omegaconf import DictConfig

from kdbench.errors import UserError
from kdbench.escaping import override
from kdbench.launchers.ranks.seats import require_devices
from kdbench.launchers.ranks.torchrun import Torchrun
from kdbench.sweep.planning.plan import Plan
from kdbench.training.spec import RunContext, RunSpec
from kdbench.training.steps.catalog import build_step


def check_splitting(plan: Plan, master: DictConfig) -> None:
    """Raises `UserError` unless the runs, the launcher and this machine all suit `devices_per_run`."""
    launcher, context = master.hydra.runtime.choices["hydra/launcher"], plan.runs[0].spec.context
    devices, torchrun = context.hardware.devices_per_run, Torchrun.from_environment()
    if torchrun:
        _check_torchrun(torchrun, devices, launcher)
    if devices % context.cluster.nodes:
        raise UserError(
            f"hardware.nodes={context.cluster.nodes} spreads a run's devices evenly over that many nodes, "
            f"but hardware.devices_per_run={devices}. Make that a multiple of it."
        )
    if devices == 1:
        return
    _check_launcher(context, master)
    for run in plan.pending:
        _check_run(run.spec)
    if launcher in ("basic", "kdbench_local") and not plan.dry_run:
        for hardware in {run.spec.context.hardware for run in plan.pending}:
            require_devices(hardware, torchrun.local_size if torchrun else devices)


def _check_torchrun(torchrun: Torchrun, devices: int, launcher: str) -> None:
    if devices != torchrun.size:
        raise UserError(
            f"hardware.devices_per_run={devices}, but torchrun has started {torchrun.size} processes. Leave "
            "the key out, or "
            "change --nproc-per-node."
        )
    if launcher != "basic":
        raise UserError(
            "torchrun has started the processes, so kdbench cannot start its own. Leave out hardware=local, "
            "hardware=slurm and hydra/launcher, or else leave out torchrun and set "
            f"hardware.devices_per_run={devices}."
        )


def _check_launcher(context: RunContext, master: DictConfig) -> None:
    asked = f"hardware.devices_per_run={context.hardware.devices_per_run}"
    if context.slots.runs_per_gpu > 1:
        raise UserError(
            f"{asked} gives a run several GPUs, and hardware.runs_per_gpu={context.slots.runs_per_gpu} a GPU "
            "several runs. Set one of the two to 1."
        )
    for key in ("nodes", "tasks_per_node"):
        if master.hydra.launcher.get(key) not in (None, 1):
            raise UserError(
                f"hydra.launcher.{key}: with {asked}, kdbench starts the tasks itself. Leave it out, and use "
                "hardware=slurm with hardware.nodes."
            )


def _check_run(spec: RunSpec) -> None:
    hardware = spec.context.hardware
    asked = f"hardware.devices_per_run={hardware.devices_per_run}"
    if ":" in hardware.device:
        raise UserError(
            f"hardware.device={hardware.device} is one GPU, but {asked}. Set hardware.device=cuda, and "
            "choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    build_step(spec.step).check_devices(spec.method, hardware.devices_per_run)
    if spec.training.batch_size < hardware.devices_per_run:
        key = f"{'teacher.' * (spec.role == 'teacher')}batch_size"
        raise UserError(
            f"{override(key, spec.training.batch_size)} is the whole batch, which leaves some of {asked} "
            "without an "
            f"example. Raise {key}, or use fewer devices."
        )
