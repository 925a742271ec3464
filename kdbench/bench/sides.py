"""kdbench's own sides of the benchmark, and the floor."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

from kdbench.bench.turns import Record
from kdbench.bench.workload import Workload
from kdbench.errors import UserError
from kdbench.training.backend.devices import AUTOCAST
from kdbench.training.loop.checkpoints import Checkpointer
from kdbench.training.loop.metric_logger import MetricLogger
from kdbench.training.loop.trainer import Trainer
from kdbench.training.settings import CachePolicy
from kdbench.training.setup import Setup

_CPU_ROWS, _GPU_ROWS = 2048, 32768  # of a product: enough for the device's full rate
_MATMUL_REPEATS = 8


def set_up(workload: Workload, cached: bool) -> Setup:
    """Returns the workload's `Setup`. With `cached`, it raises unless the teacher is cached."""
    setup = Setup.from_spec(workload.spec.with_context(cache=CachePolicy(enabled=cached, budget_gb=1000)))
    if cached and not (setup.teacher and setup.teacher.is_cached):
        raise UserError(f"{setup.cache_note}.")
    return setup


def kdbench_loop(workload: Workload, cached: bool, turns: Iterator[int], record: Record) -> None:
    """Takes one step of the `Trainer` that every run uses in each turn, its logging included."""
    context = workload.spec.context
    with set_up(workload, cached) as setup, TemporaryDirectory(dir=context.output_dir) as folder:
        student = replace(setup.load_student(), vocabulary=workload.vocabulary_ids)
        step, sampler = setup.attach(student)
        student.network.eval()
        with torch.no_grad():
            record.loss = step.objective(student.runner, setup.teacher, sampler.at(0).batches[0])[0].item()
        metric_logger = MetricLogger(Path(folder) / "metrics.jsonl", mirror=lambda _record: None)
        checkpointer = Checkpointer(Path(folder), context.checkpoint, fingerprints=[""])
        trainer = Trainer(step, sampler, dict, metric_logger, checkpointer, context.log.every)
        for number in turns:
            trainer.training_step(sampler.at(number))


def floor(workload: Workload, turns: Iterator[int], record: Record) -> None:
    """Times the student's linear layers on the real tokens, forward and backward.

    The rate is that of a large product.
    """
    setup = set_up(workload, cached=False)
    student = setup.load_student()
    _, sampler = setup.attach(student)
    weights = sum(
        layer.weight.numel() for layer in student.network.blocks.modules() if isinstance(layer, nn.Linear)
    )
    lengths, width = student.splits["train"].lengths, student.shape.width
    rows = _CPU_ROWS if setup.device.type == "cpu" else _GPU_ROWS
    dtype = AUTOCAST[workload.spec.context.hardware.precision] or torch.float32
    left, right, product = (
        torch.randn(shape, device=setup.device, dtype=dtype)
        for shape in ((rows, width), (width, 4 * width), (rows, 4 * width))
    )
    for number in turns:
        tokens = int(lengths[sampler.at(number).batches[0].rows].sum())
        record.scale = 3 * weights * tokens / (_MATMUL_REPEATS * rows * right.numel())
        for _ in range(_MATMUL_REPEATS):
            torch.mm(left, right, out=product)
