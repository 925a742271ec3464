"""Measures what the five papers' terms cost at the papers' size, and how FSD's memory grows with the data.

python scripts/measure_terms.py

BERT-base into 6 layers, 32 examples of 128 real tokens, fp32 on the CPU; random weights and tokens.
Each figure comes from a process of its own. Memory is read from Linux's /proc.
"""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional
from transformers import BertConfig, BertForSequenceClassification

from kdbench.features import Batch, ModelShape, Tokens
from kdbench.models.activations import Activations
from kdbench.models.feature_model import FeatureModel
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.compose.validation import resolve
from kdbench.sweep.planning.checks import plan_terms
from kdbench.sweep.search.stages import expand
from kdbench.terms.base import Context, FrozenTeacher
from kdbench.terms.clustering import cluster
from kdbench.terms.weighted import layers_of
from kdbench.training.backend.devices import use_hardware
from kdbench.training.optim.optimizer import Optimizer
from kdbench.training.settings import Hardware, TrainOptions

EXAMPLES, TOKENS, WIDTH, REPEATS = 32, 128, 768, 3
STUDENT, TEACHER = ModelShape(6, WIDTH, 12), ModelShape(12, WIDTH, 12)
METHODS = ("ckd", "fsd", "fcd", "one_to_one", "one_to_one_masked", "knn")
MASK = torch.ones(EXAMPLES, TOKENS, dtype=torch.bool)
BATCH = Batch(torch.arange(EXAMPLES), torch.arange(EXAMPLES) % 2)


def measure(work: Callable[[], object], repeats: int = REPEATS) -> tuple[float, float]:
    """Returns the median seconds, and the process's peak memory in GB beyond what it held before."""

    def gigabytes(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9

    use_hardware(Hardware(device="cpu"))  # as every run does
    ctypes.CDLL(None).malloc_trim(0)  # else freed memory that is still held would hide new use
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds = gigabytes("VmRSS"), []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), gigabytes("VmHWM") - before


def plain_step() -> float:
    """Returns the seconds of a step on the logits alone, with a live teacher."""
    student, teacher = (
        FeatureModel(BertForSequenceClassification(BertConfig.from_dict({"num_hidden_layers": shape.layers})))
        for shape in (STUDENT, TEACHER)
    )
    teacher.eval().requires_grad_(False)
    optimizer = Optimizer(student.parameters(), TrainOptions())
    tokens = Tokens(torch.randint(1000, 30000, MASK.shape), None, MASK)

    def step() -> None:
        optimizer.backward((student(tokens).logits - teacher(tokens).logits).square().mean())
        optimizer.step(1e-5)

    return measure(step)[0]


class RandomTeacher:
    """A stand-in for `FrozenTeacher` whose stored tensors are random."""

    rows = 1000

    def stored(self, key: Any, build: Callable[[], Tensor]) -> Tensor:
        return torch.randn(key[1], TOKENS, WIDTH)


def terms_of(method: str) -> tuple[float, float]:
    """Returns the seconds and GB that a method adds to a step.

    That covers gathering both models' states, its terms, and their parameters.
    """
    (point,) = expand([f"method={method}"], ConfigComposer.open())
    terms = [
        term
        for term in plan_terms(resolve(point)[0], point, "classification")[1].values()
        if term.needs.layers
    ]
    context = Context(
        STUDENT,
        TEACHER,
        "classification",
        functional.cross_entropy,
        TOKENS,
        cast(FrozenTeacher, RandomTeacher()),
    )
    student_states, teacher_states = (
        tuple(
            torch.randn(EXAMPLES, TOKENS, WIDTH, requires_grad=shape is STUDENT)
            for _ in range(shape.layers + 1)
        )
        for shape in (STUDENT, TEACHER)
    )
    optimizers: list[Optimizer] = []

    def step() -> None:
        if not optimizers:  # inside the measurement, so that the terms' own tensors count
            for term in terms:
                term.prepare(context)
            parameters = [parameter for term in terms for parameter in term.parameters()]
            optimizers.append(Optimizer([torch.nn.Parameter(torch.zeros(1)), *parameters], TrainOptions()))
        slots = torch.arange(MASK.numel()).view_as(MASK)
        student, teacher = (
            Activations(torch.zeros(EXAMPLES, 2), states, slots, MASK)
            for states in (student_states, teacher_states)
        )
        layers = [layers_of(term.needs, STUDENT, TEACHER) for term in terms]
        summaries = [
            term.summarize(teacher.features(chosen.teacher))
            for term, chosen in zip(terms, layers, strict=True)
        ]
        del teacher
        values = [
            term(student.features(chosen.student), summary, BATCH)
            for term, chosen, summary in zip(terms, layers, summaries, strict=True)
        ]
        torch.stack(values).sum().backward()
        optimizers[0].step(1e-5)

    return measure(step)


def clustering(rows: int) -> tuple[float, float]:
    """Returns the seconds and GB of clustering `rows` examples into FSD's memory."""
    return measure(
        lambda: cluster(lambda chosen: torch.randn(len(chosen), TOKENS, WIDTH), rows, 100, TOKENS), 1
    )


def main() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        step = pool.submit(plain_step).result()
        print(f"a step on the logits alone: {step:.1f} s", flush=True)
        for method, (seconds, memory) in zip(METHODS, pool.map(terms_of, METHODS), strict=True):
            print(
                f"{method}: {seconds:.2f} s, {seconds / step:.1%} of that step, {memory:.2f} GB", flush=True
            )
        for rows in (400, 4000):
            print(
                f"FSD's memory from {rows} rows: {pool.submit(clustering, rows).result()[1]:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
