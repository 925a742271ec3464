"""Terms with which tests watch or disturb a run from the inside."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn

from kdbench import Needs, Term


class Projected(Term):
    """Owns parameters and draws random numbers, as a checkpoint must get right."""

    needs = Needs(layers="last", shared_tokenizer=True)

    def prepare(self, context):
        self.projection = nn.Linear(context.student.width, context.teacher.width)

    def forward(self, student, summary, batch):
        return nn.functional.dropout(self.projection(student.hidden) - summary, 0.5).square().mean()


class Signal(Term):
    """Sends its own process the signal in STOP_WITH, in the step that STOP_AT counts to."""

    needs = Needs(teacher=False)
    calls = 0

    def forward(self, student, summary, batch):
        self.calls += 1
        if str(self.calls) == os.getenv("STOP_AT"):
            signal.raise_signal(signal.Signals[os.environ["STOP_WITH"]])
        return 0 * student.logits.sum()


class Reciprocal(Term):
    needs = Needs(teacher=False)

    def __init__(self, of: float = 1):
        super().__init__()
        self.of = of

    def forward(self, student, summary, batch):
        return student.logits.square().mean() / torch.tensor(self.of)


def adding(name, weight=1):
    """The overrides that add one of these terms."""
    key = f"+terms.{name.lower()}"
    return f"{key}._target_={__name__}.{name}", f"{key}.weight={weight}"


class Gate(Term):
    """In its second step, notes that it has come and waits while the file in GATE exists."""

    needs = Needs(teacher=False)
    calls = 0

    def __init__(self, seconds: float = 0):
        super().__init__()
        self.seconds = seconds

    def forward(self, student, summary, batch):
        self.calls += 1
        if self.calls == 2:
            time.sleep(self.seconds)
            if gate := os.getenv("GATE"):
                Path(f"{gate}-{os.getpid()}").touch()
                deadline = time.monotonic() + 120
                while Path(gate).exists() and time.monotonic() < deadline:
                    time.sleep(0.05)
        return 0 * student.logits.sum()


class Fatal(Term):
    """Ends its process, as the system does when memory runs out."""

    needs = Needs(teacher=False)

    def __init__(self, dies: bool = False):
        super().__init__()
        self.dies = dies

    def forward(self, student, summary, batch):
        if self.dies:
            signal.raise_signal(signal.SIGKILL)
        return 0 * student.logits.sum()


class Sketch(Term):
    """Its summary depends on the run's seed, on its parameters, or on a cap on the tokens."""

    needs = Needs(layers="last", shared_tokenizer=True)

    def __init__(self, trained: bool = False, cap: int = 1000):
        super().__init__()
        self.trained, self.cap = trained, cap

    def prepare(self, context):
        self.directions = nn.Parameter(torch.randn(context.student.width, 3), self.trained)

    def summarize(self, features):
        return features.hidden[:, :, : self.cap] @ self.directions

    def forward(self, student, summary, batch):
        return (self.summarize(student) - summary).square().mean()
