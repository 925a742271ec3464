"""Warnings for keys on the command line that change no run."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kdbench.sweep.compose.axes import Axis
from kdbench.sweep.compose.config import Config
from kdbench.sweep.compose.knobs import FRAMEWORK_KEYS, references
from kdbench.sweep.compose.points import Point
from kdbench.sweep.search.grid import sampled_axes
from kdbench.tasks.kinds.declarations import KINDS
from kdbench.training.settings import TrainingConfig

if TYPE_CHECKING:
    from kdbench.sweep.planning.reuse import PlannedRun
    from kdbench.training.spec import AugmentSpec, RunSpec, TeacherSpec

_OF_TEACHERS = {f"teacher.{key}" for key in (*TrainingConfig.model_fields, "force")}


@dataclass(frozen=True)
class PlannedPoint:
    """A point with its typed config and its student's run."""

    point: Point
    config: Config
    spec: "RunSpec"


@dataclass(frozen=True)
class _Condition:
    """What some keys need of at least one point, in order to have an effect."""

    keys: str
    holds: Callable[[PlannedPoint], object]
    otherwise: str
    inert: tuple[Any, ...] = (None,)  # values that ask for nothing


def _on_hub(model: "TeacherSpec | AugmentSpec | None") -> bool:
    return model is not None and model.source.on_hub


def _can_cache(planned: PlannedPoint) -> bool:
    from kdbench.training.steps.catalog import build_step

    return planned.spec.teacher is not None and not build_step(planned.spec.step).trains_teacher


def _may_have_gpu(planned: PlannedPoint) -> bool:
    import torch

    hardware = planned.config.hardware
    if hardware.device != "auto":
        return hardware.device != "cpu"
    return bool(torch.cuda.device_count() if hardware.gpus is None else hardware.gpus)


def _may_have_classes(planned: PlannedPoint) -> bool:
    """Whether a teacher may have classes. A dry run that lacks the teacher or the table does not know."""
    teacher = planned.spec.teacher
    is_unknown = teacher is not None and teacher.outputs is None
    return is_unknown or (planned.spec.is_taught and KINDS[planned.spec.data.task.kind].has_classes)


def _is_sampled(planned: PlannedPoint) -> bool:
    axes = [axis for axis, _ in planned.point.choices if not axis.is_group and axis.key != "case"]
    return bool(sampled_axes(axes, planned.config.budget))


def _scores_by_choice(planned: PlannedPoint) -> bool:
    teacher = planned.spec.teacher
    trained = [planned.spec.training, *([planned.config.teacher] if teacher and teacher.run else [])]
    return any(not (own.acts_on_scores or own.train.score_steps) for own in trained)


def _shares_by_method(planned: PlannedPoint) -> bool:
    terms = planned.spec.terms.items()
    return any(term.gradient_share and not planned.config.terms[name].gradient_share for name, term in terms)


_NO_TEACHER = "no teacher is fine-tuned or used in this plan"
_NO_REVISIONS = "a folder has no revisions"
# The first that fails gives the cause.
_CONDITIONS = (
    _Condition(
        "teacher teacher.checkpoint teacher.revision teacher.finetune teacher.labels "
        "teacher.columns teacher.values sweep.max_loss",
        lambda planned: planned.spec.is_taught,
        _NO_TEACHER,
    ),
    _Condition("teacher.labels", _may_have_classes, "the task has no classes"),
    _Condition("teacher.revision", lambda planned: _on_hub(planned.spec.teacher), _NO_REVISIONS),
    _Condition(
        "student.revision",
        lambda planned: planned.spec.model.source or planned.config.student.from_teacher == "auto",
        "the student is cut from the teacher. Set teacher.revision",
    ),
    _Condition(
        "student.revision",
        lambda planned: not planned.spec.model.source or planned.spec.model.source.on_hub,
        _NO_REVISIONS,
    ),
    _Condition(
        "augmentation.revision",
        lambda planned: _on_hub(planned.spec.augmentation),
        _NO_REVISIONS,
    ),
    _Condition(
        "student.pick",
        lambda planned: (
            isinstance(planned.config.student.layers, int | str)
            and (planned.spec.model.blocks is not None or planned.spec.model.cut)
        ),
        "it chooses blocks only where student.layers is a count below the model's depth",
        inert=("bottom",),
    ),
    _Condition(
        "student.width student.heads student.ffn student.fit",
        lambda planned: planned.spec.model.cut,
        "the student keeps the teacher's sizes and weights",
        inert=(None, "auto"),
    ),
    _Condition(
        "student.vocabulary",
        lambda planned: planned.spec.model.vocabulary,
        "the student has no more tokens than that",
    ),
    _Condition(
        "teacher.values",
        lambda planned: planned.spec.data.task.labels,
        "the teacher gives scores",
        inert=("auto",),
    ),
    _Condition(
        "method.gradient_share",
        _shares_by_method,
        "no weighted term reads a layer and lacks a gradient_share of its own",
    ),
    _Condition(
        "log.gradient_shares",
        lambda planned: sum(bool(term.weight) for term in planned.spec.terms.values()) > 1,
        "the method has one weighted term",
        inert=(False,),
    ),
    _Condition(
        "padding",
        lambda planned: planned.spec.padding == "include",
        "no term reads a layer's states",
        inert=("mask",),
    ),
    _Condition(
        "speed.compile",
        lambda planned: planned.spec.step is None,
        "a student is not compiled under a method that has its own method.step",
        inert=(False,),
    ),
    _Condition(
        "cache.enabled cache.budget_gb",
        _can_cache,
        "no run has a frozen teacher to cache",
        inert=(False, "auto"),
    ),
    _Condition("cache.budget_gb", lambda planned: planned.config.cache.enabled, "cache.enabled is false"),
    _Condition(
        "hardware.precision",
        _may_have_gpu,
        "tf32 is for a GPU, and these runs compute in fp32 on the CPU",
        inert=("fp32", "bf16", "fp16"),
    ),
    _Condition("hardware.gpu_type", lambda planned: planned.config.hardware.gpus, "hardware.gpus is 0"),
    _Condition(
        "log.score_every",
        _scores_by_choice,
        "select=best scores every epoch, as train.patience does, and train.score_steps goes by steps",
        inert=(1,),
    ),
    _Condition(
        "wandb.project wandb.entity",
        lambda planned: planned.config.wandb.mode != "disabled",
        "wandb.mode is disabled",
    ),
    _Condition(
        "budget", _is_sampled, "it samples a grid, but no key other than a group or the seed is swept"
    ),
)


def unused_key_warnings(
    given: Sequence[Axis], points: list[PlannedPoint], runs: "list[PlannedRun]"
) -> list[str]:
    """Returns warnings for the keys that change no run. `given` are the command line's axes."""
    axes = {axis.key: axis for axis in given}
    unused: dict[str, str] = {}
    if not any(run.spec.role == "teacher" for run in runs):
        unread = axes.keys() - {key for planned in points for key in references(planned.point.tree)}
        of_teachers = (key for key in axes if key in unread and ".".join(key.split(".")[:2]) in _OF_TEACHERS)
        is_taught = any(planned.spec.is_taught for planned in points)
        unused |= dict.fromkeys(
            of_teachers, "no teacher is fine-tuned in this plan" if is_taught else _NO_TEACHER
        )
    if not any(run.spec.augmentation for run in runs):
        unused |= {key: "augment is false" for key in axes if key.startswith("augmentation.")}
    if "sweep.grid" in axes and "sweep" not in axes:
        unused["sweep.grid"] = "no sweep file is chosen"
    for condition in _CONDITIONS:
        keys = [key for key in condition.keys.split() if key in axes and key not in unused]
        keys = [key for key in keys if any(value not in condition.inert for value in axes[key].values)]
        if keys and not any(map(condition.holds, points)):
            unused |= dict.fromkeys(keys, condition.otherwise)
    for axis in given:
        is_knob = axis.root not in (*FRAMEWORK_KEYS, "case") and not axis.is_group
        is_option = axis.root == "terms" and axis.key.count(".") > 1 and not axis.key.endswith(".enabled")
        if (is_knob or is_option) and not any(_is_read(axis.key, planned) for planned in points):
            has_shares = any(
                term.gradient_share for planned in points for term in planned.config.terms.values()
            )
            unused[axis.key] = "no term that is switched on reads it on this kind of task" + (
                ", and a gradient_share takes the place of a weight above 0" * has_shares
            )
            if re.match(r"terms\.\w+\.(weight_schedule|parameter_lr)\b", axis.key):
                unused[axis.key] = "the term does not train in any run"
    chosen = {axis.key: axis for planned in points for axis, _ in planned.point.choices if axis.file is None}
    effective = {key for run in runs for key in run.settings}
    unused |= {
        key: "all its values give the same runs"
        for key, axis in chosen.items()
        if len(axis.values) > 1 and key not in effective and key not in unused
    }
    return no_effect(unused)


def unused_key_notes(given: Sequence[Axis], points: list[PlannedPoint]) -> list[str]:
    """Returns a note if `data_dir` is given but not read.

    It is no warning, since scripts give `data_dir` to all their commands alike.
    """
    tasks = (planned.spec.data.task for planned in points)
    is_read = any(task.files and not task.files.bundled for task in tasks)
    is_given = any(axis.key == "data_dir" and any(axis.values) for axis in given)
    return ["data_dir is not read: this task has no files there"] if is_given and not is_read else []


def no_effect(unused: dict[str, str]) -> list[str]:
    """Returns one warning for each cause. `unused` gives each key's cause."""
    by_cause = {why: [key for key in unused if unused[key] == why] for why in unused.values()}
    return [f"{', '.join(keys)} will have no effect: {why}." for why, keys in by_cause.items()]


def _is_read(key: str, planned: PlannedPoint, asking: tuple[str, ...] = ()) -> bool:
    """Whether a run reads the key, itself or through the keys that interpolate it."""
    root, name, option, *_ = [*key.split("."), "", ""]
    if root == "terms" and (term := planned.spec.terms.get(name)):
        is_own = option in planned.config.terms[name].options
        if option == "gradient_share" and not is_own:
            return term.gradient_share is not None
        if option in ("weight_schedule", "parameter_lr") and not is_own:
            return bool(term.weight)
        if option == "weight" and planned.config.terms[name].gradient_share and term.weight:
            return False
        if option not in term.build().idle_options(planned.spec.data.task.kind):
            return True
    elif root in FRAMEWORK_KEYS and root != "terms":
        return True
    readers = (
        reader
        for reader, value in _leaves(planned.point.tree)
        if any(f"{key}.".startswith(f"{to}.") or to.startswith(f"{key}.") for to in references(value))
    )
    return any(_is_read(reader, planned, (*asking, key)) for reader in readers if reader not in asking)


def _leaves(tree: dict[str, Any], inside: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from (
            _leaves(value, f"{inside}{key}.") if isinstance(value, dict) else [(f"{inside}{key}", value)]
        )
