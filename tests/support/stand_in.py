"""Runs kdbench's commands on the stand-in accelerator, in one process that all tests share.

    there = on_stand_in(bench)
    there.launch("method=ckd")              # as `bench` does, with `steps` in what it gives
    there.call("predict", run.folder, file) # any command
    in_its_process(function, *arguments)    # any function of a module in tests/support

There, every device but `cpu` means the stand-in.
"""

import gc
import os
import sys
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from io import StringIO
from multiprocessing import Pipe, get_context
from pathlib import Path

import torch

from kdbench import Needs, Term
from kdbench.cli import main
from kdbench.sweep.compose.composer import ConfigComposer
from tests.support import accelerator
from tests.support.launching import Bench, Finished, open_composer

_steps, _reads = [], []


@dataclass
class StepTaken:
    terms: str  # of the objective, to tell the runs of a sweep apart
    is_logged: bool
    operators: int
    waits: Counter  # by "FILE:FUNCTION"
    reads: int  # of the teacher cache, by the training thread itself


@dataclass
class FinishedThere(Finished):
    steps: list[StepTaken]
    operators: int  # all that the device ran

    @property
    def waits(self):
        """Those in the steps, but for the one in which a logged step reads its losses."""
        allowed = Counter({"metric_logger.py:check": 1})
        return sum((step.waits - allowed if step.is_logged else step.waits for step in self.steps), Counter())


class StandInBench(Bench):
    def elsewhere(self, name):
        return on_stand_in(super().elsewhere(name))

    def call(self, *words):
        return in_its_process(_watched, main, list(map(str, words)))

    def execute(self, *overrides):
        """As `launch`, but planned here, where the tests share their composed configs. It costs half."""
        finished = in_its_process(_watched, _execute_all, [run.spec for run in self.plan(*overrides).pending])
        assert finished.status == 0, finished.err
        return finished


def on_stand_in(bench):
    """With the same store."""
    return StandInBench(**vars(bench) | {"defaults": [*bench.defaults, "hardware.device=auto"]})


def in_its_process(function, *arguments):
    """With this process's environment and folder."""
    return _process().submit(_as_here, dict(os.environ), Path.cwd(), function, arguments).result()


class Misplaced(Term):
    """Right on a CPU only."""

    needs = Needs(teacher=False)

    def forward(self, student, summary, batch):
        return (student.logits - torch.zeros(student.logits.shape)).square().mean()


class Waiting(Term):
    """Makes the host wait once."""

    needs = Needs(teacher=False)

    def __init__(self, how: str = "item"):
        super().__init__()
        self.how = how

    def forward(self, student, summary, batch):
        logits = student.logits
        {
            "item": lambda: logits.sum().item(),
            "branch": lambda: bool(logits.isnan().any()),
            "mask": lambda: logits[logits > 0],
            "cpu_index": lambda: logits[torch.tensor([0])],
            "download": logits.cpu,
            "upload": lambda: torch.tensor([1.0], device=logits.device),
        }[self.how]()
        return logits.square().mean()


def padded_there(field, values, lengths):
    accelerator.seen.waits.clear()
    padded = field.padded(values, lengths, accelerator.device())
    return padded.held, accelerator.seen.waits


@cache
def _process():
    return ProcessPoolExecutor(1, get_context("spawn"), _start)


def _as_here(environment, folder, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    return function(*arguments)


def _execute_all(specs):
    from kdbench.training.execute import execute

    return int(any(execute(spec) for spec in specs))


def _watched(function, argument):
    _steps.clear()
    before = accelerator.seen.operators
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        status = function(argument)
    operators = accelerator.seen.operators - before
    return FinishedThere(status, out.getvalue(), err.getvalue(), list(_steps), operators)


def _one_after_another(sides, warm_up, steps, description, fork):
    """The benchmark's sides in this process, since a new one would lack the backend."""
    from kdbench.bench import turns

    records = {}
    for name, side in sides.items():
        ours, theirs = Pipe()
        for number in (*range(steps), None):
            ours.send(number)
        turns._serve(side, theirs)
        while ours.poll():
            records[name] = turns._receive(name, ours)
    return records


def _start():
    gc.set_threshold(100_000)
    from kdbench.bench import cases
    from kdbench.cli import analyze
    from kdbench.sweep.planning import estimate
    from kdbench.training.backend import devices
    from kdbench.training.data import sampler
    from kdbench.training.loop import trainer
    from kdbench.training.teachers.cache.entry import CacheEntry

    torch.set_num_threads(1)
    accelerator.plug_in()
    real_choice, at, training_step = (
        devices.choose_device,
        sampler.StepSampler.at,
        trainer.Trainer.training_step,
    )

    def choose_device(hardware):
        return accelerator.CPU if hardware.device == "cpu" else accelerator.device()

    def start_counting(self, step):  # here, since a step's labels travel before it
        accelerator.seen.waits.clear()
        _reads.clear()
        return at(self, step)

    def counted_step(self, info):
        before = accelerator.seen.operators
        loss = training_step(self, info)
        terms = "+".join(part.name for part in self.step.objective.terms)
        operators = accelerator.seen.operators - before
        _steps.append(
            StepTaken(terms, loss is not None, operators, accelerator.seen.waits.copy(), sum(_reads))
        )
        return loss

    def counted_read(self, rows, device, read=CacheEntry.read):
        _reads.append(threading.current_thread() is threading.main_thread())
        return read(self, rows, device)

    CacheEntry.read = counted_read
    for name, module in list(sys.modules.items()):
        if name.startswith("kdbench.") and vars(module).get("choose_device") is real_choice:
            module.choose_device = choose_device
    sampler.StepSampler.at, trainer.Trainer.training_step = start_counting, counted_step
    cases.take_turns, ConfigComposer.open = _one_after_another, open_composer
    analyze._write = lambda *_: "no page"  # drawing takes seconds, and uses no device
    estimate._GPU_MATMUL_SIZE = 256
    gc.freeze()
