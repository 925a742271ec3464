"""Times one model of each size in a sweep, beside its teacher."""

from collections import defaultdict

import torch

from kdbench.console import log
from kdbench.errors import UserError
from kdbench.models.feature_model import FeatureModel
from kdbench.models.sources import weight_files
from kdbench.runs.manifest import Manifest
from kdbench.runs.store import Store, has_teacher_model
from kdbench.runs.timings import ModelKey, model_key, read_timings, teacher_key, write_timings
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.measure import latencies, load_timed_teacher


def time_sweep(manifest: Manifest, store: Store) -> None:
    """Times and stores the latency of each size whose weights were kept.

    What the sweep has measured before stands.
    """
    timings = read_timings(store, manifest.id)
    students: dict[str, dict[ModelKey, list[FinishedRun]]] = defaultdict(dict)  # by their rows
    teachers: dict[str, dict[ModelKey, FinishedRun]] = defaultdict(dict)  # each through one of its students
    for folder in map(store.run, manifest.final_runs):
        if (result := folder.result()) and weight_files(folder.model):
            run = FinishedRun(store, folder, result, torch.device("cpu"))
            students[result["data_digest"]].setdefault(model_key(result), []).append(run)
            if has_teacher_model(result):
                teachers[result["data_digest"]].setdefault(teacher_key(result), run)
    for rows in list(students):
        sizes, teacher_runs = (
            students.pop(rows),
            teachers.pop(rows, {}),
        )  # so that each task's models are let go
        if timings.keys() >= {*sizes, *teacher_runs}:
            continue
        if not (student_runs := {key: whole for key, runs in sizes.items() if (whole := _first_whole(runs))}):
            continue
        dev = next(iter(student_runs.values())).dev()
        calls = {key: load_timed_teacher(run, dev)[:2] for key, run in teacher_runs.items()}
        calls |= {
            key: (FeatureModel(run.feature_model.model, pack=False), run.tokenize(dev))
            for key, run in student_runs.items()
        }
        timings |= zip(calls, latencies(list(calls.values())), strict=True)
        write_timings(store, manifest.id, timings)


def _first_whole(runs: list[FinishedRun]) -> FinishedRun | None:
    for run in runs:
        try:
            run.require_weights()
        except UserError as error:
            log.warning(str(error))
        else:
            return run
    return None
