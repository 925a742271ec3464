"""The training loop of every method and task."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from kdbench.console import log, progress_bar
from kdbench.training.batches import Batches
from kdbench.training.checkpoints import Checkpoints
from kdbench.training.curve import Curve
from kdbench.training.optimizer import schedule
from kdbench.training.signals import StopRequests
from kdbench.training.step import Step

Metrics = dict[str, dict[str, float]]  # by split, then by name; the primary metric comes first


@dataclass
class Progress:
    step: int = 0  # steps taken
    seconds: float = 0.0  # spent in them, over all attempts
    selected_epoch: int = 0
    best_score: float | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@dataclass
class Loop:
    step: Step
    batches: Batches
    evaluate: Callable[[], Metrics]
    curve: Curve
    checkpoints: Checkpoints
    log_every: int
    progress: Progress = field(default_factory=Progress)

    @property
    def epoch(self) -> int:
        """That of the last step taken, counted from 1."""
        return -(-self.progress.step // self.batches.steps_per_epoch)

    def resume(self) -> None:
        if state := self.checkpoints.latest():
            for name, part in self._stateful().items():
                part.load_state_dict(state[name])
            log.info(f"  resuming after step {self.progress.step} of {self.batches.total_steps}")

    def run(self) -> None:
        """Trains to the end, and leaves the selected weights in the student."""
        progress, total = self.progress, self.batches.total_steps
        with (
            StopRequests() as stop,
            progress_bar("training", total, initial=progress.step, unit="step") as bar,
        ):
            while progress.step < total:
                ends_epoch = (
                    progress.step + 1
                ) % self.batches.steps_per_epoch == 0 or progress.step + 1 == total
                if loss := self._take_step(ends_epoch):
                    bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                bar.update()
                if ends_epoch:
                    self._end_epoch()
                if stop.pending or (self.checkpoints.due(progress.step) and progress.step < total):
                    self._save()
                    stop.honour()
        if progress.best_weights:
            self.step.student.network.load_state_dict(progress.best_weights)

    def _take_step(self, ends_epoch: bool) -> float | None:
        """Gives the recent loss at the steps that are logged."""
        started, number, training = time.monotonic(), self.progress.step, self.step.training
        logged = ends_epoch or number == 0 or (number + 1) % self.log_every == 0
        lr_share = schedule(training.train, number, self.batches.total_steps)
        self.curve.observe(number + 1, self.step(number, self.batches.at(number), lr_share, watch=logged))
        self.progress.step += 1
        loss = None
        if logged:
            self._check()
            loss = self.curve.close_window(**self._position(), lr=training.lr * lr_share)["train/loss"]
        self.progress.seconds += time.monotonic() - started
        return loss

    def _end_epoch(self) -> None:
        progress, metrics = self.progress, self.evaluate()
        scores = {f"{split}/{name}": value for split in metrics for name, value in metrics[split].items()}
        self.curve.record(self._position() | scores)
        epoch = self.epoch
        log.info(f"  epoch {epoch}: {describe_metrics(metrics)}")
        score = next(iter(metrics["dev"].values()))
        if self.step.training.select == "last":
            progress.selected_epoch = epoch
        elif progress.best_score is None or score > progress.best_score:  # a tie keeps the earlier epoch
            weights = self.step.student.network.state_dict()
            progress.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
            progress.best_score, progress.selected_epoch = score, epoch

    def _check(self) -> None:
        harmless = {part.name for part in self.step.objective.parts if not part.weight}
        if self.step.optimizer.scaler.is_enabled():
            harmless.add("grad_norm")  # the scaler skips such a step, and lowers its scale
        self.curve.check(harmless)

    def _save(self) -> None:
        self._check()
        self.checkpoints.save(
            self.progress.step, {name: part.state_dict() for name, part in self._stateful().items()}
        )

    def _position(self) -> dict[str, float]:
        return {"step": self.progress.step, "epoch": self.progress.step / self.batches.steps_per_epoch}

    def _stateful(self) -> dict[str, Any]:
        return {"progress": self.progress, "curve": self.curve, **self.step.stateful()}


def describe_metrics(metrics: Metrics) -> str:
    return ", ".join(
        f"{split} {name} {value:.4f}" for split in metrics for name, value in metrics[split].items()
    )
