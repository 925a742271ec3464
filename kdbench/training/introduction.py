"""What a run says of itself before its first step."""

from kdbench.console import counted, log
from kdbench.runs.completeness import incomplete_note
from kdbench.schema import HOLDOUT
from kdbench.tasks.metrics import Array
from kdbench.terms.plugins import describe_plugin
from kdbench.training.evaluation import Metrics, describe_metrics
from kdbench.training.loop.trainer import Trainer
from kdbench.training.objective import formula
from kdbench.training.optim.chosen import Pair
from kdbench.training.score_scale import scale_of
from kdbench.training.setup import Setup
from kdbench.training.student import Student


def introduce(setup: Setup, trainer: Trainer, student: Student, teacher_metrics: Metrics) -> None:
    """Logs what the run is about to train, and how."""
    spec, teacher, data = setup.spec, setup.teacher, setup.data
    log.info(f"  objective: {formula(spec.terms)}")
    if spec.score_scale:
        log.info(f"  the scores ({spec.score_scale}) are standardised for training, and so are the losses")
    elif teacher and data.kind.has_numeric_labels and not data.task.has_labels("train"):
        _warn_of_scale(teacher.predictions["dev"]["prediction"])
    by_layers: dict[str, list[str]] = {}
    for term in trainer.step.objective.terms:
        if term.layers.student:
            by_layers.setdefault(str(term.layers), []).append(term.name)
    for layers, names in by_layers.items():
        log.info(f"  layer pairs (student<-teacher) of {', '.join(names)}: {layers}")
    projected = [term.name for term in trainer.step.objective.terms if term.projected]
    if projected and teacher and teacher.shape:
        widths = f"{student.shape.width} to {teacher.shape.width} units"
        log.info(f"  a trained linear projection of the student, {widths}, feeds {', '.join(projected)}")
    for term in trainer.step.objective.terms:
        if (fewest := term.needs.min_examples) > spec.training.batch_size:
            log.warning(
                f"the term {term.name} relates at least {fewest} examples of a batch, so it stays 0 at "
                f"batch_size={spec.training.batch_size}. Raise that: train.accumulation does not help."
            )
    for note in filter(None, [*trainer.step.notes(), setup.cache_note]):
        log.info(f"  {note}")
    if teacher:
        log.info(f"  teacher: {teacher.describe()}; {describe_metrics(teacher_metrics)}")
    log.info(f"  training: {student.describe()}{f'; {student.origin}' * (spec.role == 'student')}")
    if chosen := spec.training.train.optimizer:
        is_paired = isinstance(trainer.step.optimizer.adamw, Pair)
        rest = " for the blocks' matrices, and AdamW for the rest" * is_paired
        log.info(f"  optimiser: {describe_plugin(chosen)}{rest}")
    steps = trainer.sampler.steps
    phases = [f"{steps[name]} steps at lr {phase.lr:g}" for name, phase in trainer.sampler.phases.items()]
    inputs, length = student.splits["train"], spec.training.max_length
    words = {"augmented": "augmented", "unlabeled": "labelled by the teacher"}
    added = "".join(
        f", {count} of them {words[name]}" for name, count in data.row_counts.items() if name in words
    )
    fit = (
        f"in {len(inputs)} windows of"
        if data.kind.uses_windows
        else f"{inputs.truncated_share:.1%} of them cut to"
    )
    work = f"{', then '.join(phases)} on {student.network.device}"
    if others := setup.group.size - 1:
        work += f" and {counted(others, 'other rank')}"
    log.info(f"  {len(data.train)} rows{added}, {fit} {length} tokens; {work}")
    if data.task.holdout:
        rows = len(data.scored[HOLDOUT])
        log.info(f"  {rows} rows are held out of train to make every choice; dev is scored once, at the end")
    incomplete = [name for name, is_complete in data.completeness.items() if not is_complete]
    if incomplete and data.task.official_rows:
        log.info(f"  {incomplete_note(incomplete)}")


def _warn_of_scale(teachers_scores: Array) -> None:
    if scale := scale_of(teachers_scores):
        log.warning(
            f"the teacher's scores ({scale}) are learnt as they are, which may go badly at that scale. Put "
            "them into the table as its labels, and they are standardised."
        )
