"""The training loop of every method and task."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from kdbench.console import log, progress_bar
from kdbench.training.data.sampler import Moment, Timeline
from kdbench.training.loop.checkpoints import Checkpoints
from kdbench.training.loop.metric_logger import Curve
from kdbench.training.loop.signals import StopRequests
from kdbench.training.steps.base import Step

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
    timeline: Timeline
    evaluate: Callable[[], Metrics]
    curve: Curve
    checkpoints: Checkpoints
    log_every: int
    score_every: int = 1
    guard: Callable[[], None] = lambda: None  # raises if the run is no longer this process's
    progress: Progress = field(default_factory=Progress)

    def resume(self) -> None:
        if state := self.checkpoints.latest():
            for name, part in self._stateful().items():
                part.load_state_dict(state[name])
            log.info(f"  resuming after step {self.progress.step} of {self.timeline.total_steps}")

    def run(self) -> None:
        """Trains to the end, and leaves the selected weights in the student."""
        progress, total = self.progress, self.timeline.total_steps
        with (
            StopRequests() as stop,
            progress_bar("training", total, initial=progress.step, unit="step") as bar,
        ):
            while progress.step < total:
                self.guard()
                moment = self.timeline.at(progress.step)
                if loss := self.take_step(moment):
                    bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                bar.update()
                if moment.ends_epoch and self._is_scored(moment):
                    self._end_epoch(moment)
                elif moment.ends_epoch:
                    log.info(
                        f"  {f'{moment.phase} ' if moment.phase else ''}epoch {moment.epoch}: loss {loss:.4g}"
                    )
                if stop.pending or (self.checkpoints.due(progress.step) and progress.step < total):
                    self._save()
                    stop.honour()
        if progress.best_weights:
            self.step.student.network.load_state_dict(progress.best_weights)

    def take_step(self, moment: Moment) -> float | None:
        """Gives the recent loss at the steps that are logged."""
        started = time.monotonic()
        logged = moment.ends_epoch or moment.starts_phase or (moment.step + 1) % self.log_every == 0
        self._prefetch(moment.step + 1)
        self.curve.observe(moment.step + 1, self.step(moment, watch=logged))
        self.progress.step += 1
        loss = None
        if logged:
            self._check()
            loss = self.curve.close_window(**self._position(moment), lr=moment.lr)["train/loss"]
        self.progress.seconds += time.monotonic() - started
        return loss

    def _prefetch(self, step: int) -> None:
        """What that step will read of the teacher cache, but for the terms that are only logged."""
        if (cached := self.step.cast.cached) and step < self.timeline.total_steps:
            phase = self.timeline.phase_at(step)
            parts = [part for part in self.step.objective.parts if part.weight and part.phase == phase]
            cached.prefetch(parts, self.timeline.rows_at(step))

    def _is_scored(self, moment: Moment) -> bool:
        """An earlier phase need not train the head, so it is not."""
        is_needed = self.step.cast.training.select == "best" or moment.step + 1 == self.timeline.total_steps
        return moment.phase is None and (is_needed or moment.epoch % self.score_every == 0)

    def _end_epoch(self, moment: Moment) -> None:
        progress, metrics = self.progress, self.evaluate()
        scores = {f"{split}/{name}": value for split in metrics for name, value in metrics[split].items()}
        self.curve.record(self._position(moment) | scores)
        log.info(f"  epoch {moment.epoch}: {describe_metrics(metrics)}")
        score = next(iter(metrics["dev"].values()))
        if self.step.cast.training.select == "last":
            progress.selected_epoch = moment.epoch
        elif progress.best_score is None or score > progress.best_score:  # a tie keeps the earlier epoch
            weights = self.step.student.network.state_dict()
            progress.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
            progress.best_score, progress.selected_epoch = score, moment.epoch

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

    def _stateful(self) -> dict[str, Any]:
        return {"progress": self.progress, "curve": self.curve, **self.step.stateful()}

    def _position(self, moment: Moment) -> dict[str, float]:
        step = moment.step + 1
        return {"step": step, "epoch": moment.epochs_done, "progress": step / self.timeline.total_steps}


def describe_metrics(metrics: Metrics) -> str:
    return ", ".join(
        f"{split} {name} {value:.4f}" for split in metrics for name, value in metrics[split].items()
    )
