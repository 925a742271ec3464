"""Scores a student's exported forms on dev, and times them beside the teacher."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import torch
from pyarrow import parquet

from kdbench.console import log, progress_bar
from kdbench.errors import UserError
from kdbench.features import Tokens
from kdbench.models.feature_model import FeatureModel
from kdbench.models.sources import weight_files
from kdbench.runs.store import has_teacher_model
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.onnx_models import OnnxModel
from kdbench.tasks.sampling import sample
from kdbench.tasks.split import Split
from kdbench.tasks.tokenization import TokenizedSplit

TIMED_ROWS = 50


@dataclass
class Form:
    """One way to run one model, such as PyTorch or ONNX int8, with what was measured of it."""

    name: str
    metrics: dict[str, float]  # on dev
    megabytes: float
    agreement: float | None = None  # the share of dev rows with the stored prediction; None for scores
    milliseconds: float = 0  # the median for one text
    # For scores: the root mean square gap from the stored ones, over their standard deviation.
    deviation: float | None = None


def _on_dev(run: FinishedRun, key: str) -> dict[str, float]:
    """Returns the stored scores by the task's metrics. Those of a user's own cannot be had for a graph."""
    scores = run.result[key]["dev"]
    return {name: scores[name] for name in run.task.metrics if name in scores}


def measure_forms(run: FinishedRun, dev: Split, graphs: dict[str, Path]) -> list[Form]:
    """Measures the teacher if it can be had, the student in PyTorch, and then `graphs`."""
    inputs = run.tokenize(dev)
    size = megabytes(weight_files(run.folder.model))
    forms = [Form("student, PyTorch", _on_dev(run, "metrics"), size)]
    calls: list[tuple[Callable[[Tokens], object], TokenizedSplit]] = [
        (FeatureModel(run.feature_model.model, pack=False), inputs)
    ]
    for name, path in graphs.items():
        model = OnnxModel(path)
        forms.append(_scored(f"student, {name}", model, run, dev, inputs, megabytes([path])))
        calls.append((model, inputs))
    if has_teacher_model(run.result):
        try:
            teacher, its_inputs, size = load_timed_teacher(run, dev)
        except UserError as error:
            log.warning(f"the teacher is not timed: {error}")
        else:
            forms.insert(0, Form("teacher, PyTorch", _on_dev(run, "teacher_metrics"), size))
            calls.insert(0, (teacher, its_inputs))
    for form, milliseconds in zip(forms, latencies(calls), strict=True):
        form.milliseconds = milliseconds
    return forms


@torch.inference_mode()
def latencies(calls: list[tuple[Callable[[Tokens], object], TokenizedSplit]]) -> list[float]:
    """Returns each model's median milliseconds for one row.

    They take turns, so that other load hits all alike.
    """
    rows = torch.from_numpy(sample(np.arange(min(len(inputs) for _, inputs in calls)), TIMED_ROWS))
    times: list[list[float]] = [[] for _ in calls]
    for row in (rows[:1], *rows.split(1)):  # the first warms up
        for (call, inputs), taken in zip(calls, times, strict=True):
            tokens, started = inputs.tokens(row), time.perf_counter()
            call(tokens)
            taken.append(1000 * (time.perf_counter() - started))
    return [median(taken[1:]) for taken in times]


def _scored(
    name: str, model: OnnxModel, run: FinishedRun, dev: Split, inputs: TokenizedSplit, size: float
) -> Form:
    logits = []
    with progress_bar(name, len(inputs), unit="row") as bar:
        # One at a time, since int8 scales its activations by all that is in the batch.
        for row in torch.arange(len(inputs)).split(1):
            logits.append(model(inputs.tokens(row)))
            bar.update()
    if not np.isfinite(joined := np.concatenate(logits)).all():
        flag = "--int8" if "int8" in name else "--onnx"
        raise UserError(
            f"{flag}: some logits of that form of the student are not finite. Leave the flag out."
        )
    predictions = run.decoder.postprocess(dev.values("texts"), inputs, joined)
    column = parquet.read_table(run.folder.predictions("dev"), columns=["prediction"])["prediction"]
    metrics = run.kind.compute_metrics(dev, predictions)
    if not run.kind.has_numeric_labels:
        pairs = zip(column.to_pylist(), predictions["prediction"], strict=True)
        return Form(name, metrics, size, agreement=float(np.mean([ours == theirs for ours, theirs in pairs])))
    stored = column.to_numpy()
    exported = np.asarray(predictions["prediction"], dtype=stored.dtype)
    spread = max(np.std(stored, dtype=np.float64), np.std(dev.labels, dtype=np.float64))
    gap = np.sqrt(np.mean(np.square(exported - stored, dtype=np.float64)))
    return Form(name, metrics, size, deviation=float(gap / spread) if spread else None)


def load_timed_teacher(run: FinishedRun, dev: Split) -> tuple[FeatureModel, TokenizedSplit, float]:
    """Returns the teacher to time, its inputs and its size in megabytes.

    Without its fine-tuned weights, its checkpoint stands in: that takes as long.
    """
    teacher = run.load_teacher(dev)
    return (
        FeatureModel(teacher.model, pack=False).eval(),
        teacher.inputs,
        megabytes(weight_files(teacher.folder)),
    )


def megabytes(files: list[Path]) -> float:
    return sum(file.stat().st_size for file in files) / 1e6
