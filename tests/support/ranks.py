"""Compares runs on several ranks with those on one, and disturbs single ranks from the inside."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed as dist
from torch import nn

from kdbench import Callback, Needs, Term
from kdbench.terms.matching import HiddenMse

TWO = "hardware.devices_per_run=2"
NO_DROPOUT = ("train.dropout=0", "teacher.train.dropout=0", "log.every=1")


def assert_alike(split, alone, ranks=2, tolerance=1e-3):
    """Both stores have the same runs, with the same weights and curves to rounding."""
    ours, theirs = ({run.result["id"]: run for run in (*b.teachers(), *b.students())} for b in (split, alone))
    assert ours.keys() == theirs.keys()
    assert ours
    for name, run in ours.items():
        assert run.result["hardware"].get("devices", 1) == ranks
        assert_run_alike(run, theirs[name], tolerance)


def assert_run_alike(run, other, tolerance=1e-3):
    method, weights, expected = run.result["method"], run.weights, other.weights
    # Adam moves each weight by about the learning rate a step, whatever its gradient's size.
    gap = torch.cat([(weights[name] - expected[name]).flatten() for name in expected]).square().mean().sqrt()
    assert gap < 10 * tolerance * max(other.values("lr")), method
    # So it is the curves that would show a wrong factor: they have each term, and the gradient's norm.
    assert len(run.curve) == len(other.curve), method
    for record, wanted in zip(run.curve, other.curve, strict=True):
        assert record == pytest.approx(wanted, rel=tolerance, abs=1e-5), method
    assert run.predictions()["row"] == other.predictions()["row"]
    for key in ("steps", "selected_epoch", "teacher_cached", "warnings"):
        assert run.result[key] == other.result[key], (method, key)


def adding(name, weight=1, **options):
    key = f"+terms.{name.lower()}"
    settings = {"_target_": f"{__name__}.{name}", "weight": weight} | options
    return tuple(f"{key}.{option}={value}" for option, value in settings.items())


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


class Contrast(Term):
    """Couples examples, and has a parameter, a running buffer, an unused parameter and draws of its own."""

    needs = Needs(layers="last", couples_examples=True)

    def prepare(self, context):
        self.head, self.spare = nn.Linear(context.student.width, context.teacher.width), nn.Linear(2, 2)
        self.register_buffer("centre", torch.zeros(context.teacher.width))
        # Only the first rank's start may count.
        self.head.bias.data += rank() * float(np.random.rand())

    def forward(self, student, summary, batch):
        self.centre = 0.5 * self.centre + summary[:, 0, 0].mean(0)
        own = nn.functional.dropout(self.head(student.sentence[:, 0]), 0.2)
        self.log("first_id", batch.input_ids[0, 1] + batch.step)
        scores = own @ (summary[:, 0, 0] - self.centre).T
        return nn.functional.cross_entropy(scores, batch.rows.argsort())


class Peaks(Term):
    """Reads every kind of feature that attention has, over the whole batch."""

    needs = Needs(layers="last", attention=True, teacher=False)

    def forward(self, student, summary, batch):
        read = (student.sentence, student.query, student.key, student.value, student.scores)
        return sum(values.clamp_min(-9).mean(0).square().mean() for values in read if values is not None)


class Worst(HiddenMse):
    """Is no mean, though its base class says so, and declares nothing."""

    def forward(self, student, summary, batch):
        return (student.hidden - summary).square().mean((1, 2, 3)).max()


class TokenL1(Term):
    """A mean over tokens that says so, with a parameter on the teacher's side."""

    needs = Needs(layers="last", shared_tokenizer=True)

    def prepare(self, context):
        self.projection = nn.Linear(context.teacher.width, context.student.width, bias=False)

    def example_weights(self, lengths):
        return lengths

    def summarize(self, features):
        return self.projection(features.hidden)

    def forward(self, student, summary, batch):
        assert len(batch.rows) == len(batch.labels) == len(summary)
        assert batch.input_ids.shape == student.mask.shape
        self.log("mean_id", batch.input_ids.sum() / student.mask.sum())
        return (student.hidden - summary).square().sum() / student.mask.sum()


class Meddler(Callback):
    """Prunes at random, freezes a block for one step, and as the writer alone logs, writes and stops."""

    def __init__(self, on_one_rank: bool = False):
        self.on_one_rank = on_one_rank

    def before_step(self, training):
        training.model.base_model.encoder.layer[0].requires_grad_(training.step != 1)

    def after_step(self, training):
        weight = training.model.classifier.weight.data
        if training.is_writer or not self.on_one_rank:
            weight *= torch.rand_like(weight) > 0.1
        if training.is_writer:
            training.log("kept", weight.count_nonzero())
            with (training.folder / "steps.txt").open("a") as file:
                file.write(str(training.step))
            if training.step == 4:
                training.stop()


class Mishap(Term):
    """MISHAP is `RANK CALL WHAT`. That rank then gets that signal, runs out of memory, or meets a bug."""

    needs = Needs(teacher=False)
    calls = 0

    def __init__(self, happens: bool = True):
        super().__init__()
        self.happens = happens

    def forward(self, student, summary, batch):
        self.calls += 1
        *when, what = os.getenv("MISHAP", "none").split()
        if self.happens and when == [str(rank()), str(self.calls)]:
            if what.startswith("SIG"):
                signal.raise_signal(signal.Signals[what])
            else:
                raise MemoryError if what == "memory" else KeyError(what)
        return 0 * student.logits.sum()


class Witness(Term):
    """Saves, for each rank, the logits and a draw of its first step, and the sockets that it has."""

    needs = Needs(teacher=False)

    def __init__(self, folder: str):
        super().__init__()
        self.folder = Path(folder)

    def forward(self, student, summary, batch):
        if not (path := self.folder / f"rank-{rank()}.pt").exists():
            torch.save({"logits": student.logits.detach(), "draw": torch.rand(3), "at": _addresses()}, path)
        return 0 * student.logits.sum()


def _addresses():
    """Returns the local address of each of this process's TCP sockets, in the hex of /proc."""
    links = {path.readlink().name for path in Path("/proc/self/fd").iterdir() if path.is_symlink()}
    tables = (path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table)
    return [row[1].partition(":")[0] for row in rows if f"socket:[{row[9]}]" in links]


class OneRow(Term):
    """A mean over examples to which one row alone adds, so that it is a constant on the other ranks."""

    needs = Needs(layers="last", teacher=False)

    def prepare(self, context):
        self.head = nn.Linear(context.student.width, 1)

    def example_weights(self, lengths):
        return torch.ones_like(lengths)

    def forward(self, student, summary, batch):
        if not (is_it := batch.rows == 0).any():
            return student.logits.new_zeros(())
        return self.head(student.sentence[is_it]).square().sum() / len(batch.rows)
