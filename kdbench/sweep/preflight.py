"""The last checks before launch: those that need weights, or concern the machine that will train."""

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


def prepare_launch(plan: Plan, runs_here: bool) -> bool:
    """Fetches the weights that are needed, once for all jobs. Gives whether W&B will be offline."""
    specs = [run.spec for run in plan.pending]
    if runs_here:
        for hardware in {spec.context.hardware for spec in specs}:
            choose_device(hardware)
    modes = {choose_mode(mode, plan.store.root) for mode in {spec.context.wandb.mode for spec in specs}}
    sources: dict[ModelSource, str] = {spec.model.source: spec.role for spec in specs if spec.model.source}
    for source, role in sources.items():
        fetch(source, f"{role}.checkpoint")
    for source in {spec.augmentation.source for spec in specs if spec.augmentation}:
        fetch(source, "augmentation.checkpoint")
    return "offline" in modes
