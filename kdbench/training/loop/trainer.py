"""The training loop of every method and task. It picks each step's batches, and logs, scores and saves."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from kdbench.console import log, progress_bar
from kdbench.runs.selection import selection_score
from kdbench.training.data.sampler import StepInfo, StepSampler
from kdbench.training.distributed.share import share_of
from kdbench.training.evaluation import Metrics, describe_metrics
from kdbench.training.loop.checkpoints import Checkpointer, tensor_bytes
from kdbench.training.loop.gradient_norms import NORM
from kdbench.training.loop.gradient_shares import is_due, last_shares, report_shares
from kdbench.training.loop.hooks import Hooks
from kdbench.training.loop.measured_weights import fix_weights, warn_of_unmeasured
from kdbench.training.loop.metric_logger import MetricLogger
from kdbench.training.loop.signals import StopRequests
from kdbench.training.loop.step import Step, StepContext
from kdbench.training.loop.weight_average import WeightAverage

__all__ = ["Step", "StepContext", "Trainer", "TrainerState"]


@dataclass
class TrainerState:
    """How far training has come. Its fields are keys of a checkpoint."""

    step: int = 0  # steps taken
    seconds: float = 0.0  # spent in them, over all attempts
    selected_epoch: int = 0
    selected_step: int = 0
    best_score: float | None = None
    scorings_since_best: int = 0
    has_stopped: bool = False  # before its last step, for want of a better score or by a callback
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    measured_weights: dict[str, float] = field(default_factory=dict)  # of the terms with a `gradient_share`
    shares_step: int = -1  # the last that measured the terms' shares of the gradient
    best_terms: dict[str, dict[str, Tensor]] = field(
        default_factory=dict
    )  # to be saved, as at `best_weights`
    scores: list[float] = field(default_factory=list)  # the primary metric at each scoring

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@dataclass
class Trainer:
    """Takes a run's steps in order, and can stop and resume between any two."""

    step: Step
    sampler: StepSampler
    evaluate: Callable[[], Metrics]
    metric_logger: MetricLogger
    checkpointer: Checkpointer
    log_every: int
    score_every: int = 1
    guard: Callable[[], None] = lambda: None  # raises if the run is no longer this process's
    logs_gradient_shares: bool = False
    average: WeightAverage | None = None  # for a search's next rung
    hooks: Hooks | None = None  # None: the run has no callbacks
    state: TrainerState = field(default_factory=TrainerState)

    def resume(self) -> None:
        """Starts the callbacks, and loads the latest checkpoint if there is one."""
        self._call("on_start")
        if checkpoint := self.step.group.from_first(self.checkpointer.latest):
            for name, component in self._stateful().items():
                component.load_state_dict(checkpoint[name])
            if self.average and "average" in checkpoint:
                self.average.load_state_dict(checkpoint["average"])
            self.step.objective.set_weights(self.state.measured_weights)
            for score in self.state.scores:
                self.sampler.schedules[None].observe(score)
            log.info(f"  resuming after step {self.state.step} of {self.sampler.total_steps}")

    @property
    def is_finished(self) -> bool:
        return self.state.has_stopped or self.state.step >= self.sampler.total_steps

    def train(self, until: int | None = None) -> None:
        """Trains to the end, or to the step `until`. At the end the student has the selected weights."""
        state, total = self.state, self.sampler.total_steps
        with StopRequests() as stop, progress_bar("training", total, initial=state.step, unit="step") as bar:
            while not self.is_finished and state.step < (until or total):
                self.guard()
                info = self.sampler.at(state.step)  # the step's batches and learning rate
                self._call("before_step")
                state.measured_weights |= fix_weights(self.step, self.sampler, info, state.measured_weights)
                if loss := self.training_step(info):
                    bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                bar.update()
                if self.average:
                    self.average.observe(state.step)
                if self._is_scored(info) or state.has_stopped:
                    self._score(info)
                elif info.ends_epoch:
                    log.info(f"  {f'{info.phase} ' if info.phase else ''}epoch {info.epoch}: loss {loss:.4g}")
                if self.is_finished or self.sampler.phase_at(state.step) != info.phase:
                    warn_of_unmeasured(self.step, info.phase, state.measured_weights)
                self._save_or_stop(stop)
        if not self.is_finished:
            self._require_finite()
            return
        if state.best_weights:
            self.step.student.network.load_state_dict(state.best_weights)
        self._call("on_end")
        if (logged := self._logged_by_callbacks()) and state.step:
            self.metric_logger.record(self._position(self.sampler.at(state.step - 1)) | logged)

    def saved_terms(self) -> dict[str, dict[str, Tensor]]:
        """Returns the tensors of the terms with `save_parameters`, as they were at the selected step."""
        return self.state.best_terms or self.step.objective.saved_states()

    def save_checkpoint(self) -> None:
        self._require_finite()
        if self.step.group.is_first:
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        """Saves a state whose values have been checked, as after `train`. It needs no other rank."""
        self.checkpointer.save(self.state.step, self._states())

    def checkpoint_size(self) -> int:
        """Returns roughly the bytes of a checkpoint."""
        return tensor_bytes(self._states())

    def training_step(self, info: StepInfo) -> float | None:
        """Updates the student once. At a step that is logged, returns the mean loss since the last such."""
        started = time.monotonic()
        is_logged = info.ends_epoch or info.starts_phase or (info.step + 1) % self.log_every == 0
        if is_logged and self._measures_gradients(info):
            info = replace(info, measures_gradients=True)
        self._prefetch(info.step + 1)
        values = self.step(info, log_zero_weight=is_logged)
        self.state.step += 1
        self._call("after_step")
        self.metric_logger.observe(info.step + 1, values | (self.hooks.take_logged() if self.hooks else {}))
        loss = None
        if is_logged or self.state.has_stopped:
            self._require_finite()
            shares = self._gradient_shares(info) if info.measures_gradients else {}
            scheduled = (term for term in self.step.objective.weighted(info.phase) if term.schedule)
            weights = {f"weights/{term.name}": term.weight_at(info.progress) for term in scheduled}
            record = self.metric_logger.close_window(**self._position(info), lr=info.lr, **shares, **weights)
            loss = record["train/loss"]
        self.state.seconds += time.monotonic() - started
        return loss

    def _call(self, hook: str, *arguments: Any) -> None:
        if self.hooks:
            self.hooks.call(hook, self.state.step, self._stop, *arguments)
            if any(self.step.group.highest(self.state.has_stopped)):  # one rank's callback is enough
                self._stop()

    def _stop(self) -> None:
        if not self.is_finished:
            self.state.has_stopped = True
            log.info("  stopping: a callback asks for it")

    def _logged_by_callbacks(self) -> dict[str, float]:
        """Returns what hooks have logged outside a step, where waiting for the device costs nothing."""
        logged = {key: value.item() for key, value in self.hooks.take_logged().items()} if self.hooks else {}
        return {key: value for key, value in logged.items() if math.isfinite(value)}

    def _save_or_stop(self, stop: StopRequests) -> None:
        """Saves if that is due by the first rank's clock. After a signal to any rank, it saves and stops."""
        group = self.step.group
        is_time = group.is_first and self.checkpointer.due(self.state.step) and not self.is_finished
        heard, saves = group.highest(stop.pending or 0, is_time)
        if heard or saves:
            self.save_checkpoint()
            if group.is_first:  # which then ends the others
                stop.pending = stop.pending or heard or None
                stop.honour()

    def _measures_gradients(self, info: StepInfo) -> bool:
        has_rivals = len(self.step.objective.weighted(info.phase)) > 1
        return self.logs_gradient_shares and has_rivals and is_due(self.sampler, info, self.state.shares_step)

    def _gradient_shares(self, info: StepInfo) -> dict[str, float]:
        """Returns the shares for the curve. After an overflow in fp16, the next logged step tries again."""
        terms, norms = self.step.objective.weighted(info.phase), self.metric_logger.take(NORM)
        if len(norms) < len(terms):
            return {}
        self.state.shares_step = info.step
        earlier = last_shares(self.metric_logger.records)
        return report_shares(terms, norms, info, self.sampler.steps[info.phase], earlier)

    def _prefetch(self, step: int) -> None:
        """Tells the teacher what that step will ask of it, but for the terms that are only logged."""
        if (teacher := self.step.context.teacher) and teacher.is_cached and step < self.sampler.total_steps:
            terms = self.step.objective.weighted(self.sampler.phase_at(step))
            batches = self.sampler.rows_at(step)
            shares = [share_of(self.step.group, self.step.student.lengths(rows)) for rows in batches]
            teacher.prefetch(terms, batches, shares)

    def _is_scored(self, info: StepInfo) -> bool:
        """Whether the run is scored after this step. It is not in earlier phases, which may train no head."""
        training, left = self.step.context.training, self.sampler.total_steps - info.step - 1
        if info.phase is not None or not left:
            return info.phase is None
        if every := training.train.score_steps:
            return (self.sampler.steps[None] - left) % every == 0
        return info.ends_epoch and (training.acts_on_scores or info.epoch % self.score_every == 0)

    def _score(self, info: StepInfo) -> None:
        """Scores the run, selects these weights if `select` says so, and stops the run if `patience` does."""
        self._require_finite()
        state, training, metrics = self.state, self.step.context.training, self.evaluate()
        scores = {f"{split}/{name}": value for split in metrics for name, value in metrics[split].items()}
        when = f"step {state.step}" if training.train.score_steps else f"epoch {info.epoch}"
        log.info(f"  {when}: {describe_metrics(metrics)}")
        score = selection_score(metrics)
        state.scores.append(score)
        self.sampler.schedules[None].observe(score)
        is_best = state.best_score is None or score > state.best_score  # a tie keeps the earlier weights
        state.scorings_since_best = 0 if is_best else state.scorings_since_best + 1
        state.best_score = score if is_best else state.best_score
        if is_best or training.select == "last":
            state.selected_epoch, state.selected_step = info.epoch, state.step
        if is_best and training.select == "best":
            weights = self.step.student.network.state_dict()
            state.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
            state.best_terms = self.step.objective.saved_states()
        self._call("on_score", metrics)
        self.metric_logger.record(self._position(info) | scores | self._logged_by_callbacks())
        if state.scorings_since_best == training.train.patience and not self.is_finished:
            state.has_stopped = True
            log.info(
                f"  stopping after step {state.step} of {self.sampler.total_steps}: no better score came"
            )

    def _require_finite(self) -> None:
        harmless = {term.name for term in self.step.objective.terms if not term.weight}
        harmless |= {NORM + term.name for term in self.step.objective.terms}  # `grad_norm` speaks for them
        if self.step.optimizer.scaler.is_enabled():
            harmless.add("grad_norm")  # the scaler skips such a step, and lowers its scale
        self.metric_logger.check(harmless)

    def _states(self) -> dict[str, Any]:
        components = self._stateful() | ({"average": self.average} if self.average else {})
        return {name: component.state_dict() for name, component in components.items()}

    def _stateful(self) -> dict[str, Any]:
        hooks = {"callbacks": self.hooks} if self.hooks else {}
        return {"progress": self.state, "curve": self.metric_logger, **self.step.stateful(), **hooks}

    def _position(self, info: StepInfo) -> dict[str, float]:
        step = info.step + 1
        return {"step": step, "epoch": info.epochs_done, "progress": step / self.sampler.total_steps}
