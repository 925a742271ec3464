"""Trains one run, from its spec to its model, predictions and result."""

import shutil
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from kdbench.console import log
from kdbench.digests import digest_values
from kdbench.files import write_json
from kdbench.models.saving import save_classifier
from kdbench.models.sources import weights_digest
from kdbench.runs.resamples import resampled_file
from kdbench.runs.rungs import Rungs
from kdbench.runs.space import save_with_room
from kdbench.runs.store import Result, RunFolder, Store, now
from kdbench.runs.tracking import Tracker
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.base import Predictions
from kdbench.training.backend.devices import library_versions
from kdbench.training.corrections import reads_decoders_sentence
from kdbench.training.distributed.group import ALONE, Group
from kdbench.training.evaluation import Metrics, describe_metrics, predict, write_predictions
from kdbench.training.fallbacks import recorded_warnings, warn_if_cache_had_no_room
from kdbench.training.head_units import to_users_units
from kdbench.training.introduction import introduce
from kdbench.training.loop.checkpoints import Checkpointer
from kdbench.training.loop.hooks import Hooks, build_callback
from kdbench.training.loop.metric_logger import MetricLogger
from kdbench.training.loop.trainer import Trainer
from kdbench.training.pausing import average_for, note_repeats, train_to
from kdbench.training.record import record_of
from kdbench.training.saved_terms import term_digests, write_terms
from kdbench.training.score_scale import in_users_units
from kdbench.training.scoring import Scorer
from kdbench.training.setup import Setup
from kdbench.training.spec import RunSpec
from kdbench.training.student import Student
from kdbench.training.trimming import take_over_untrimmed, trimmed

_BYTES_PER_WEIGHT, _BYTES_PER_TOKEN, _BYTES_PER_PREDICTION, _BYTES_OF_RECORDS = 4, 100, 100, 100_000


def train(
    spec: RunSpec, folder: RunFolder, tracker: Tracker, guard: Callable[[], None], group: Group = ALONE
) -> Result | Rungs:
    """Trains the run, writes its model and predictions, and returns its result, or else pauses at its rung.

    `guard` raises if this process may no longer write to the folder. Every rank of `group` calls it, and all
    but the first write nothing, and return nothing of use.
    """
    started = time.monotonic()
    library_versions()  # read now, since a checkout may move on while the run trains
    with recorded_warnings() as warnings, Setup.from_spec(spec, group) as setup:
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
    scorer = Scorer(data, spec.training.train)
    teacher_metrics = scorer(teacher.predictions) if teacher else {}
    group = setup.group

    def evaluate(splits: Iterable[str] = data.dev_splits) -> Metrics:
        group.require_alike(student.network)
        logits_of = cache(lambda name: predict(student.network, student.splits[name], group=group))
        kind = data.kind_for(logits_of)
        kind.save_to(student.network.model.config)
        for name in splits:
            inputs, texts = student.splits[name], data.scored[name].values("texts")
            predictions[name] = kind.postprocess(
                texts, inputs, in_users_units(logits_of(name), spec.score_scale)
            )
        scored = {name: predictions[name] for name in data.scored if name in predictions}
        return group.from_first(lambda: scorer(scored))

    weights = teacher and teacher.digest
    mended = ["last token"] * reads_decoders_sentence(spec)  # so that no older checkpoint is resumed
    fingerprints = [digest_values(sources, weights, *mended) for sources in spec.accepted_term_sources]
    step, sampler = setup.attach(student)
    rung = spec.context.rung
    callbacks = {
        name: build_callback(plugin) for name, plugin in spec.training.train.callbacks.items() if plugin
    }
    trainer = Trainer(
        step,
        sampler,
        evaluate=evaluate,
        metric_logger=MetricLogger(folder.curve, tracker.log, group),
        checkpointer=Checkpointer(
            folder.checkpoints, spec.context.checkpoint, fingerprints, _final_size(student, data), warnings
        ),
        log_every=spec.context.log.every,
        score_every=spec.context.log.score_every,
        guard=guard,
        logs_gradient_shares=spec.context.log.gradient_shares,
        average=average_for(rung, student, sampler) if rung else None,
        hooks=Hooks(callbacks, step, sampler.total_steps, folder.path) if callbacks else None,
    )
    introduce(setup, trainer, student, teacher_metrics)
    if not take_over_untrimmed(setup, student, trainer):
        trainer.resume()
    tracker.replay(trainer.metric_logger.records)
    earlier_seconds = trainer.state.seconds
    if group.is_first:
        note_repeats(spec, trainer.state.step)
    if rung is None:
        trainer.train()
    elif paused := train_to(rung, setup, student, trainer):
        return paused
    if spec.model.vocabulary:
        student = trimmed(setup, student, spec.model.vocabulary)

    if spec.model.vocabulary or callbacks or trainer.state.selected_step != trainer.state.step:
        predictions.clear()
    # The other splits are scored only now, so that nothing can have been selected on them.
    metrics = evaluate([name for name in data.scored if name not in predictions])
    warnings[:] = dict.fromkeys(warning for of_rank in group.gather(warnings) for warning in of_rank)
    if not group.is_first:
        return {}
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
    resampled = scorer.resampled(predictions["dev"])
    guard()
    digests = _save(
        spec, folder, partial(_write_files, setup, folder, student, predictions, trainer, resampled)
    )
    return (
        record_of(setup, student, trainer, metrics, teacher_metrics, warnings)
        | digests
        | {
            "wandb": {"id": tracker.id, "mode": tracker.mode, "group": spec.context.group},
            "seconds": round(earlier_seconds + time.monotonic() - started, 3),
            "finished": now(),
        }
    )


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
    digests = {
        "weights_digest": weights_digest(folder.model),
        "file_digests": folder.file_digests() | term_digests(folder),
    }
    if spec.role == "student" and spec.context.keep == "none":
        shutil.rmtree(folder.model)
    return digests


def _write_files(
    setup: Setup,
    folder: RunFolder,
    student: Student,
    predictions: dict[str, Predictions],
    trainer: Trainer,
    resampled: list[float] | None,
) -> None:
    shutil.rmtree(folder.model, ignore_errors=True)
    trainer.metric_logger.save()
    write_terms(folder, trainer.saved_terms())
    for split in setup.data.scored:
        teacher = setup.teacher.predictions[split] if setup.teacher else None
        write_predictions(folder.predictions(split), setup.data, split, predictions[split], teacher)
    resampled_file(folder).unlink(missing_ok=True)
    if resampled:
        write_json(resampled_file(folder), resampled)
    save_classifier(student.network.model, student.metadata, folder.model, setup.spec.training.max_length)
