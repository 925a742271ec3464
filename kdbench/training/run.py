"""Trains one run, from its spec to its model, predictions and result."""

import shutil
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from kdbench.console import log
from kdbench.digests import digest_values
from kdbench.models.saving import save_classifier
from kdbench.models.sources import weights_digest
from kdbench.runs.completeness import incomplete_note
from kdbench.runs.rungs import Rungs
from kdbench.runs.space import save_with_room
from kdbench.runs.store import Result, RunFolder, Store, now
from kdbench.runs.tracking import Tracker
from kdbench.schema import HOLDOUT
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.base import Predictions
from kdbench.tasks.metrics import Array
from kdbench.training.backend.devices import describe_hardware, library_versions
from kdbench.training.corrections import LOOP_VERSION, reads_decoders_sentence
from kdbench.training.data.dataset import TrainingData
from kdbench.training.evaluation import Metrics, describe_metrics, predict, score_splits, write_predictions
from kdbench.training.fallbacks import lacked_its_cache, recorded_warnings, warn_if_cache_had_no_room
from kdbench.training.head_units import to_users_units
from kdbench.training.loop.checkpoints import Checkpointer
from kdbench.training.loop.gradient_shares import last_shares
from kdbench.training.loop.metric_logger import MetricLogger
from kdbench.training.loop.trainer import Trainer
from kdbench.training.objective import formula
from kdbench.training.pausing import average_for, note_repeats, train_to
from kdbench.training.score_scale import in_users_units, scale_of
from kdbench.training.setup import Setup
from kdbench.training.spec import RunSpec
from kdbench.training.student import Student
from kdbench.training.teachers.base import TeacherSource
from kdbench.training.trimming import take_over_untrimmed, trimmed

_BYTES_PER_WEIGHT, _BYTES_PER_TOKEN, _BYTES_PER_PREDICTION, _BYTES_OF_RECORDS = 4, 100, 100, 100_000


def train(spec: RunSpec, folder: RunFolder, tracker: Tracker, guard: Callable[[], None]) -> Result | Rungs:
    """Trains the run, writes its model and predictions, and returns its result, or else pauses at its rung.

    `guard` raises if this process may no longer write to the folder.
    """
    started = time.monotonic()
    library_versions()  # read now, since a checkout may move on while the run trains
    with recorded_warnings() as warnings, Setup.from_spec(spec) as setup:
        warn_if_cache_had_no_room(setup.cache_note)
        return _train(setup, folder, tracker, guard, started, warnings)


def _train(
    setup: Setup,
    folder: RunFolder,
    tracker: Tracker,
    guard: Callable[[], None],
    started: float,
    warnings: list[str],
) -> Result | Rungs:
    spec, data, teacher, student = setup.spec, setup.data, setup.teacher, setup.load_student()
    predictions: dict[str, Predictions] = {}

    def evaluate(splits: Iterable[str] = data.dev_splits) -> Metrics:
        logits_of = cache(lambda name: predict(student.network, student.splits[name]))
        kind = data.kind_for(logits_of)
        kind.save_to(student.network.model.config)
        for name in splits:
            inputs, texts = student.splits[name], data.scored[name].values("texts")
            predictions[name] = kind.postprocess(
                texts, inputs, in_users_units(logits_of(name), spec.score_scale)
            )
        return score_splits(data, {name: predictions[name] for name in data.scored if name in predictions})

    term_sources = spec.term_sources
    weights = teacher and teacher.digest
    mended = ["last token"] * reads_decoders_sentence(spec)  # so that no older checkpoint is resumed
    fingerprints = [digest_values(sources, weights, *mended) for sources in spec.accepted_term_sources]
    step, sampler = setup.attach(student)
    rung = spec.context.rung
    trainer = Trainer(
        step,
        sampler,
        evaluate=evaluate,
        metric_logger=MetricLogger(folder.curve, tracker.log),
        checkpointer=Checkpointer(
            folder.checkpoints, spec.context.checkpoint, fingerprints, _final_size(student, data), warnings
        ),
        log_every=spec.context.log.every,
        score_every=spec.context.log.score_every,
        guard=guard,
        logs_gradient_shares=spec.context.log.gradient_shares,
        average=average_for(rung, student, sampler) if rung else None,
    )
    _introduce(setup, trainer, student)
    if not take_over_untrimmed(setup, student, trainer):
        trainer.resume()
    tracker.replay(trainer.metric_logger.records)
    earlier_seconds = trainer.state.seconds
    note_repeats(spec, trainer.state.step)
    if rung is None:
        trainer.train()
    elif paused := train_to(rung, setup, student, trainer):
        return paused
    if spec.model.vocabulary:
        student = trimmed(setup, student, spec.model.vocabulary)

    if spec.model.vocabulary or trainer.state.selected_step != trainer.state.step:
        predictions.clear()
    # The other splits are scored only now, so that nothing can have been selected on them.
    metrics = evaluate([name for name in data.scored if name not in predictions])
    if tests := {
        name: scores
        for name, scores in metrics.items()
        if spec.model.vocabulary or name not in data.dev_splits
    }:
        log.info(f"  {describe_metrics(tests)}")
    first, *others = predictions["dev"]["prediction"]
    if others and all(np.array_equal(first, other) for other in others):
        key = "teacher." * (spec.role == "teacher")
        log.info(
            f"  note: it gives every dev row the same answer. More {key}epochs or a higher {key}lr may help"
        )
    if spec.score_scale:
        to_users_units(student.network.model, spec.score_scale)
    guard()
    digests = _save(
        spec, folder, partial(_write_files, setup, folder, student, predictions, trainer.metric_logger)
    )
    return {
        **spec.headline(),
        "working_dir": spec.context.import_paths[-1] if spec.context.import_paths else None,  # the launch's
        "seedless_id": spec.seedless_id,
        "primary_metric": data.task.metrics[0],
        "metrics": metrics,
        **_teacher_record(teacher, data),
        "teacher_cached": teacher is not None and teacher.is_cached and not lacked_its_cache(warnings),
        "warnings": warnings,
        **_objective_record(spec, trainer),
        "steps": trainer.state.step,
        "selected_epoch": trainer.state.selected_epoch,
        **({"selected_step": trainer.state.selected_step} if spec.training.train.score_steps else {}),
        **({"planned_steps": sampler.total_steps} if trainer.state.has_stopped else {}),
        "model": {
            "checkpoint": student.metadata.source.checkpoint,
            "layers": student.shape.layers,
            "origin": student.origin,
        },
        "parameters": student.parameter_count,
        **digests,
        "keep_group": spec.keep_group,
        **_data_record(spec, data, student),
        "term_sources": term_sources,
        "loop_version": LOOP_VERSION,
        "versions": library_versions(),
        "hardware": describe_hardware(setup.device, spec.context.hardware),
        "wandb": {"id": tracker.id, "mode": tracker.mode, "group": spec.context.group},
        "train_seconds": round(trainer.state.seconds, 3),
        "seconds": round(earlier_seconds + time.monotonic() - started, 3),
        "finished": now(),
    }


def _final_size(student: Student, data: TaskData) -> int:
    """Returns the rough size in bytes of the model, its tokenizer, the predictions and the result."""
    return (
        _BYTES_PER_WEIGHT * student.parameter_count
        + _BYTES_PER_TOKEN * len(student.metadata.tokenizer)
        + _BYTES_PER_PREDICTION * sum(map(len, data.scored.values()))
        + _BYTES_OF_RECORDS
    )


def _save(spec: RunSpec, folder: RunFolder, write_files: Callable[[], None]) -> dict[str, Any]:
    """Writes the run's files. Returns the digests that they are checked against before any use."""
    try:
        save_with_room(Store(spec.context.output_dir), folder, write_files)
    except Exception:
        shutil.rmtree(folder.model, ignore_errors=True)  # which also leaves room to record the failure
        raise
    digests = {"weights_digest": weights_digest(folder.model), "file_digests": folder.file_digests()}
    if spec.role == "student" and spec.context.keep == "none":
        shutil.rmtree(folder.model)
    return digests


def _write_files(
    setup: Setup,
    folder: RunFolder,
    student: Student,
    predictions: dict[str, Predictions],
    metric_logger: MetricLogger,
) -> None:
    shutil.rmtree(folder.model, ignore_errors=True)
    metric_logger.save()
    for split in setup.data.scored:
        teacher = setup.teacher.predictions[split] if setup.teacher else None
        write_predictions(folder.predictions(split), setup.data, split, predictions[split], teacher)
    save_classifier(student.network.model, student.metadata, folder.model, setup.spec.training.max_length)


def _introduce(setup: Setup, trainer: Trainer, student: Student) -> None:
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
        log.info(
            f"  teacher: {teacher.describe()}; {describe_metrics(score_splits(data, teacher.predictions))}"
        )
    log.info(f"  training: {student.describe()}{f'; {student.origin}' * (spec.role == 'student')}")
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


def _objective_record(spec: RunSpec, trainer: Trainer) -> dict[str, Any]:
    weights = trainer.state.measured_weights
    measured = {
        "asked_shares": trainer.step.objective.asked_shares,
        "measured_weights": weights,
        "gradient_shares": last_shares(trainer.metric_logger.records),
    }
    return {"objective": formula(spec.terms, weights)} | {
        key: found for key, found in measured.items() if found
    }


def _teacher_record(teacher: TeacherSource | None, data: TaskData) -> dict[str, Any]:
    if teacher is None:
        return {}
    return {"teacher_metrics": score_splits(data, teacher.predictions), "teacher": teacher.record()}


def _data_record(spec: RunSpec, data: TrainingData, student: Student) -> dict[str, Any]:
    return {
        "labels": data.task.labels,
        **({"score_scale": spec.score_scale.model_dump()} if spec.score_scale else {}),
        "rows": data.row_counts | {name: len(split) for name, split in data.scored.items()},
        "complete": data.completeness,
        "truncated": {name: inputs.truncated_share for name, inputs in student.splits.items()},
        "max_length": spec.training.max_length,
        "data": spec.data.model_dump(mode="json", exclude_defaults=True),
        "data_digest": spec.data_digest,
        "split_digests": {name: split.digest for name, split in data.splits.items()},
    }
