"""Warnings for keys on the command line that change no run."""

from typing import TYPE_CHECKING

from kdbench.sweep.points import Point
from kdbench.training.settings import Training

if TYPE_CHECKING:
    from kdbench.sweep.reuse import PlannedRun

_OF_TEACHERS = {f"teacher.{key}" for key in (*Training.model_fields, "force")}


def idle_keys(points: list[Point], runs: "list[PlannedRun]") -> list[str]:
    given = {axis.key: axis for point in points for axis, _ in point.choices if axis.file is None}
    idle: dict[str, str] = {}
    if not any(run.spec.role == "teacher" for run in runs):
        of_teachers = (key for key in given if ".".join(key.split(".")[:2]) in _OF_TEACHERS)
        idle |= dict.fromkeys(of_teachers, "no teacher is fine-tuned in this plan")
    if not any(run.spec.augmentation for run in runs):
        idle |= {key: "augment is false" for key in given if key.startswith("augmentation.")}
    effective = {key for run in runs for key in run.settings}
    idle |= {
        key: "all its values give the same runs"
        for key, axis in given.items()
        if len(axis.values) > 1 and key not in effective and key not in idle
    }
    by_cause = {why: [key for key in idle if idle[key] == why] for why in idle.values()}
    return [f"{', '.join(keys)} will have no effect: {why}." for why, keys in by_cause.items()]
