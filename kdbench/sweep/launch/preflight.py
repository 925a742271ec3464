"""The last checks before launch: those that concern the machine that will train."""

from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from kdbench.console import log
from kdbench.errors import UserError
from kdbench.launchers.sbatch import Sbatch
from kdbench.launchers.slots import divide_machine
from kdbench.launchers.slurm_request import request, students_per_job
from kdbench.models.sources import ModelSource, fetch
from kdbench.runs.tracking import choose_mode
from kdbench.sweep.launch.splitting import check_splitting
from kdbench.sweep.launch.waves import use_sweep_folder
from kdbench.sweep.planning.plan import Plan
from kdbench.training.backend.devices import choose_device


def check_launcher(plan: Plan, master: DictConfig) -> None:
    """Raises `UserError` unless the `hardware` keys suit the launcher, and it can get what they ask for."""
    launcher = master.hydra.runtime.choices["hydra/launcher"]
    contexts = [run.spec.context for run in plan.runs]
    if not contexts:
        return
    slots, cluster = contexts[0].slots, contexts[0].cluster
    owners = dict.fromkeys(slots.model_dump(exclude_defaults=True), ("local",))
    owners |= dict.fromkeys(cluster.model_dump(exclude_defaults=True), ("slurm",))
    for key, names in owners.items():
        takers = ("local", "slurm") if key == "runs_per_gpu" else names
        if launcher not in (f"kdbench_{name}" for name in takers):
            raise UserError(
                f"hardware.{key} belongs to hardware={' or '.join(takers)}. Give that, as the only hardware."
            )
    students_per_job(cluster, slots)
    check_splitting(plan, master)
    if plan.dry_run or not plan.pending:
        return
    if launcher == "kdbench_slurm":
        use_sweep_folder(plan, master)
        parameters = cast(dict[str, Any], OmegaConf.to_container(master.hydra.launcher, resolve=True))
        del parameters["_target_"]
        Sbatch(request(parameters, cluster, slots, devices=contexts[0].hardware.devices_per_run)).check()
    elif launcher in ("basic", "kdbench_local"):
        for hardware in {context.hardware for context in contexts}:
            choose_device(hardware)
            if (
                launcher == "kdbench_local"
                and not divide_machine(hardware, slots)[0].gpu
                and slots.runs_per_gpu > 1
            ):
                log.warning("hardware.runs_per_gpu has no effect without a GPU. Set hardware.slots.")


def prepare_launch(plan: Plan) -> None:
    """Refuses wandb.mode=online where it cannot work, and fetches the weights, once for all jobs."""
    specs = [run.spec for run in plan.pending]
    if any(spec.context.wandb.mode == "online" for spec in specs):
        choose_mode("online", plan.store.root)
    sources: dict[ModelSource, str] = {spec.model.source: spec.role for spec in specs if spec.model.source}
    sources |= {spec.teacher.source: "teacher" for spec in specs if spec.teacher and not spec.teacher.run}
    for source, role in sources.items():
        fetch(source, f"{role}.checkpoint")
    for source in {spec.augmentation.source for spec in specs if spec.augmentation}:
        fetch(source, "augmentation.checkpoint")
