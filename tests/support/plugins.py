"""A user's own terms, schedules, metrics and callbacks."""

import os
import signal

import numpy as np
import torch
from torch import nn

from kdbench import Callback, Needs, Term

SEEN = []


class Learnt(Term):
    needs = Needs(layers="last", shared_tokenizer=True)

    def prepare(self, context):
        self.projection = nn.Linear(context.student.width, context.teacher.width)

    def forward(self, student, summary, batch):
        self.log("step", batch.step)
        self.log("progress", batch.progress)
        self.log("highest_id", batch.input_ids.where(student.mask, 0).max())
        self.log("undefined", float("nan"))
        return (self.projection(student.hidden) - summary).square().mean()


class Watching(Term):
    needs = Needs(teacher=False, layers="last")

    def prepare(self, context):
        self.pad = context.tokenizer.pad_token_id

    def forward(self, student, summary, batch):
        SEEN.append((batch.rows, batch.input_ids, student.mask, self.pad))
        return student.hidden.mean()


def halves(progress, late: float = 2):
    return 0 if progress < 0.5 else late


def negative(progress):
    return 0.5 - progress


def staircase(optimizer, num_training_steps, stairs: int = 2):
    return torch.optim.lr_scheduler.StepLR(optimizer, num_training_steps // stairs, 0.5)


def hits(labels, predictions):
    return np.mean(labels == predictions)


def doubt(labels, predictions, logits, scale: float = 1):
    """Falls as a model grows sure."""
    return -scale * float(np.abs(logits[:, 0] - logits[:, 1]).mean())


def wordy(labels, predictions):
    return "good"


def same_lists(labels, predictions, logits):
    assert len(logits) == len(labels)
    return np.mean([list(label) == list(said) for label, said in zip(labels, predictions, strict=True)])


class Average(Callback):
    """Ends with a noisy moving average of the weights, so its state and its draws must resume."""

    def __init__(self, rate: float = 0.5):
        self.rate = rate

    def on_start(self, training):
        self.mean = [weight.detach().clone() for weight in training.model.parameters()]
        training.log("started", 1)

    def after_step(self, training):
        for mean, weight in zip(self.mean, training.model.parameters(), strict=True):
            mean.lerp_(weight.detach(), self.rate * float(torch.rand(())))
        training.log("first", self.mean[-1].sum())
        if str(training.step) == os.getenv("STOP_AT"):
            signal.raise_signal(signal.SIGTERM)

    @torch.no_grad()
    def on_end(self, training):
        for mean, weight in zip(self.mean, training.model.parameters(), strict=True):
            weight.copy_(mean)

    def state_dict(self):
        return {"mean": self.mean}

    def load_state_dict(self, state):
        self.mean = state["mean"]


class Stopping(Callback):
    def on_start(self, training):
        SEEN.append(("start", training.step))

    def before_step(self, training):
        SEEN.append(("before", training.step))
        training.model.base_model.requires_grad_(False)

    def after_step(self, training):
        SEEN.append(("after", training.step))
        if training.step == 2:
            training.stop()

    def on_score(self, training, metrics):
        SEEN.append(("score", training.step))
        training.log("error", 1 - metrics["dev"]["accuracy"])

    def on_end(self, training):
        SEEN.append(("end", training.step))
        training.model.classifier.weight.data.zero_()


class Forgetful(Callback):
    def state_dict(self):
        return {"count": 1}


class Namesake(Term):
    """Has options under the names of keys that every term has."""

    needs = Needs(teacher=False)

    def __init__(self, weight_schedule: tuple[float, ...] = (), gradient_share: float = 1) -> None:
        super().__init__()
        self.factor = sum(weight_schedule) + gradient_share

    def forward(self, student, summary, batch):
        return self.factor + 0 * student.logits.sum()
