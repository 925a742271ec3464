"""The training loop of every method and task."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from kdbench.console import log, progress_bar
from kdbench.training.data.sampler import StepInfo, StepSampler
from kdbench.training.loop.checkpoints import Checkpointer
from kdbench.training.loop.metric_logger import MetricLogger
from kdbench.training.loop.signals import StopRequests
from kdbench.training.steps.base import Step

Metrics = dict[str, dict[str, float]]  # by split, then by name; the primary metric comes first


@dataclass
class TrainerState:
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
class Trainer:
    step: Step
    sampler: StepSampler
    evaluate: Callable[[], Metrics]
    metric_logger: MetricLogger
    checkpointer: Checkpointer
    log_every: int
    score_every: int = 1
    guard: Callable[[], None] = lambda: None  # raises if the run is no longer this process's
    state: TrainerState = field(default_factory=TrainerState)

    def resume(self) -> None:
        if state := self.checkpointer.latest():
            for name, term in self._stateful().items():
                term.load_state_dict(state[name])
            log.info(f"  resuming after step {self.state.step} of {self.sampler.total_steps}")

    def train(self) -> None:
        """Trains to the end, and leaves the selected weights in the student."""
        state, total = self.state, self.sampler.total_steps
        with (
            StopRequests() as stop,
            progress_bar("training", total, initial=state.step, unit="step") as bar,
        ):
            while state.step < total:
                self.guard()
                info = self.sampler.at(state.step)
                if loss := self.training_step(info):
                    bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                bar.update()
                if info.ends_epoch and self._is_scored(info):
                    self._end_epoch(info)
                elif info.ends_epoch:
                    log.info(f"  {f'{info.phase} ' if info.phase else ''}epoch {info.epoch}: loss {loss:.4g}")
                if stop.pending or (self.checkpointer.due(state.step) and state.step < total):
                    self._save()
                    stop.honour()
        if state.best_weights:
            self.step.student.network.load_state_dict(state.best_weights)

    def training_step(self, info: StepInfo) -> float | None:
        """Gives the recent loss at the steps that are logged."""
        started = time.monotonic()
        logged = info.ends_epoch or info.starts_phase or (info.step + 1) % self.log_every == 0
        self._prefetch(info.step + 1)
        self.metric_logger.observe(info.step + 1, self.step(info, log_zero_weight=logged))
        self.state.step += 1
        loss = None
        if logged:
            self._check()
            loss = self.metric_logger.close_window(**self._position(info), lr=info.lr)["train/loss"]
        self.state.seconds += time.monotonic() - started
        return loss

    def _prefetch(self, step: int) -> None:
        """What that step will read of the teacher cache, but for the terms that are only logged."""
        if (cached := self.step.context.cached) and step < self.sampler.total_steps:
            phase = self.sampler.phase_at(step)
            terms = [term for term in self.step.objective.terms if term.weight and term.phase == phase]
            cached.prefetch(terms, self.sampler.rows_at(step))

    def _is_scored(self, info: StepInfo) -> bool:
        """An earlier phase need not train the head, so it is not."""
        is_needed = self.step.context.training.select == "best" or info.step + 1 == self.sampler.total_steps
        return info.phase is None and (is_needed or info.epoch % self.score_every == 0)

    def _end_epoch(self, info: StepInfo) -> None:
        state, metrics = self.state, self.evaluate()
        scores = {f"{split}/{name}": value for split in metrics for name, value in metrics[split].items()}
        self.metric_logger.record(self._position(info) | scores)
        log.info(f"  epoch {info.epoch}: {describe_metrics(metrics)}")
        score = next(iter(metrics["dev"].values()))
        if self.step.context.training.select == "last":
            state.selected_epoch = info.epoch
        elif state.best_score is None or score > state.best_score:  # a tie keeps the earlier epoch
            weights = self.step.student.network.state_dict()
            state.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
            state.best_score, state.selected_epoch = score, info.epoch

    def _check(self) -> None:
        harmless = {term.name for term in self.step.objective.terms if not term.weight}
        if self.step.optimizer.scaler.is_enabled():
            harmless.add("grad_norm")  # the scaler skips such a step, and lowers its scale
        self.metric_logger.check(harmless)

    def _save(self) -> None:
        self._check()
        self.checkpointer.save(
            self.state.step, {name: term.state_dict() for name, term in self._stateful().items()}
        )

    def _stateful(self) -> dict[str, Any]:
        return {"progress": self.state, "curve": self.metric_logger, **self.step.stateful()}

    def _position(self, info: StepInfo) -> dict[str, float]:
        step = info.step + 1
        return {"step": step, "epoch": info.epochs_done, "progress": step / self.sampler.total_steps}


def describe_metrics(metrics: Metrics) -> str:
    return ", ".join(
        f"{split} {name} {value:.4f}" for split in metrics for name, value in metrics[split].items()
    )
