"""The last checks before launch: those that need weights, or concern the machine that will train."""

from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from kdbench.errors import UserError
from kdbench.launchers.slots import divide_machine
from kdbench.launchers.slurm_request import check_request, request
from kdbench.models.heads import check_head_weights
from kdbench.models.sources import ModelSource, fetch, weight_files
from kdbench.runs.tracking import choose_mode
from kdbench.sweep.plan import Plan
from kdbench.training.devices import choose_device


def check_ready_teachers(plan: Plan) -> list[str]:
    """Gives the checks that a dry run skips, since it fetches no weights."""
    skipped = []
    teachers = (run.spec.teacher for run in plan.pending)
    for source in dict.fromkeys(teacher.source for teacher in teachers if teacher and teacher.outputs):
        folder = source.folder if plan.dry_run else fetch(source, "teacher.checkpoint")
        if weight_files(folder):
            check_head_weights(folder, source.checkpoint)
        else:
            skipped.append(f"the head's weights of {source.checkpoint} (a dry run fetches no weights)")
    return skipped


def check_launcher(plan: Plan, master: DictConfig) -> None:
    """That the keys under `hardware` suit the launcher, and that it can have what they ask for."""
    launcher = master.hydra.runtime.choices["hydra/launcher"]
    contexts = [run.spec.context for run in plan.runs]
    for name, keys in (("local", contexts[0].slots), ("slurm", contexts[0].cluster)) if contexts else ():
        for key in keys.model_dump(exclude_defaults=True) if launcher != f"kdbench_{name}" else ():
            raise UserError(f"hardware.{key} belongs to hardware={name}. Give that, as the only hardware.")
    if plan.dry_run or not plan.pending:
        return
    if launcher == "kdbench_slurm":
        parameters = cast(dict[str, Any], OmegaConf.to_container(master.hydra.launcher, resolve=True))
        check_request(request(parameters, contexts[0].cluster))
    elif launcher in ("basic", "kdbench_local"):
        for hardware in {context.hardware for context in contexts}:
            choose_device(hardware)
            if launcher == "kdbench_local":
                divide_machine(hardware, contexts[0].slots)


def prepare_launch(plan: Plan) -> bool:
    """Fetches the weights that are needed, once for all jobs. Gives whether W&B will be offline."""
    specs = [run.spec for run in plan.pending]
    modes = {choose_mode(mode, plan.store.root) for mode in {spec.context.wandb.mode for spec in specs}}
    sources: dict[ModelSource, str] = {spec.model.source: spec.role for spec in specs if spec.model.source}
    for source, role in sources.items():
        fetch(source, f"{role}.checkpoint")
    for source in {spec.augmentation.source for spec in specs if spec.augmentation}:
        fetch(source, "augmentation.checkpoint")
    return "offline" in modes
