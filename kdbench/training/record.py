"""What result.json says of a run that has trained."""

from typing import Any

from kdbench.runs.store import Result
from kdbench.training.backend.devices import describe_hardware, library_versions
from kdbench.training.corrections import LOOP_VERSION
from kdbench.training.data.dataset import TrainingData
from kdbench.training.evaluation import Metrics
from kdbench.training.fallbacks import lacked_its_cache
from kdbench.training.loop.gradient_shares import last_shares
from kdbench.training.loop.trainer import Trainer
from kdbench.training.objective import formula
from kdbench.training.setup import Setup
from kdbench.training.spec import RunSpec
from kdbench.training.student import Student


def record_of(
    setup: Setup,
    student: Student,
    trainer: Trainer,
    metrics: Metrics,
    teacher_metrics: Metrics,
    warnings: list[str],
) -> Result:
    """Returns all of the result but its files' digests, its W&B run and the time of the whole attempt."""
    spec, data, teacher = setup.spec, setup.data, setup.teacher
    return {
        **spec.headline(),
        "working_dir": spec.context.import_paths[-1] if spec.context.import_paths else None,  # the launch's
        "seedless_id": spec.seedless_id,
        "primary_metric": spec.training.train.primary_metric or data.task.metrics[0],
        "metrics": metrics,
        **({"teacher_metrics": teacher_metrics, "teacher": teacher.record()} if teacher else {}),
        "teacher_cached": teacher is not None and teacher.is_cached and not lacked_its_cache(warnings),
        "warnings": warnings,
        **_objective_record(spec, trainer),
        "steps": trainer.state.step,
        "selected_epoch": trainer.state.selected_epoch,
        **({"selected_step": trainer.state.selected_step} if spec.training.train.score_steps else {}),
        **({"planned_steps": trainer.sampler.total_steps} if trainer.state.has_stopped else {}),
        **({"steered": steered} if (steered := spec.training.train.steered) else {}),
        "model": {
            "checkpoint": student.metadata.source.checkpoint,
            "layers": student.shape.layers,
            "origin": student.origin,
        },
        "parameters": student.parameter_count,
        "keep_group": spec.keep_group,
        **_data_record(spec, data, student),
        "term_sources": spec.term_sources,
        "loop_version": LOOP_VERSION,
        "versions": library_versions(),
        "hardware": describe_hardware(setup.device, spec.context.hardware),
        "train_seconds": round(trainer.state.seconds, 3),
    }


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
