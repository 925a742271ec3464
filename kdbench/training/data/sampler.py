"""A run's steps in order: its phases, their epochs, and each step's batches and learning rate."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from kdbench.features import Batch
from kdbench.training.backend.devices import derive_seed
from kdbench.training.optim.schedules import RateSchedule
from kdbench.training.settings import Phase, TrainingConfig
from kdbench.transfer import to_device


@dataclass(frozen=True)
class StepInfo:
    """The batches, the learning rate and the position of one training step."""

    step: int  # from 0, over all phases
    phase: str | None  # None is the main phase, which comes last
    batches: list[Batch]  # whose gradients the step averages, each by its number of rows
    peak_lr: float
    lr_factor: float
    epoch: int  # from 1 in each phase
    epochs_done: float  # after this step, over all phases
    starts_phase: bool
    ends_epoch: bool
    measures_gradients: bool = False  # the step also finds the norm of each term's gradient
    progress: float = 0.0  # the share of its phase's steps that came before it

    @property
    def lr(self) -> float:
        return self.peak_lr * self.lr_factor

    def weighted(self, mean: Tensor, batch: Batch) -> Tensor:
        """Returns what a mean over one of the batches adds to the mean over all the step's rows."""
        # A division, since equal batches then divide by a whole number and round as they always have.
        return mean / (sum(len(other.rows) for other in self.batches) / len(batch.rows))


class StepSampler:
    """Gives each training step its batches and learning rate.

    They depend only on the seed and the step number, so a run can resume at any step. A schedule that
    follows the scores must be told those again.
    """

    def __init__(
        self,
        rows: Tensor,
        labels: Tensor,
        training: TrainingConfig,
        phases: Mapping[str, Phase],
        device: torch.device,
        raw_labels: Tensor | None = None,
    ) -> None:
        """Plans the steps over `rows`. `labels` and `raw_labels` are the whole training set's."""
        self._rows, self._labels, self._raw_labels, self._device = rows, labels, raw_labels, device
        self.phases: dict[str | None, TrainingConfig] = {
            name: phase.applied_to(training) for name, phase in phases.items()
        }
        self.phases[None] = training
        self.steps = {name: settings.total_steps(len(rows)) for name, settings in self.phases.items()}
        self.schedules = {name: RateSchedule(own, self.steps[name]) for name, own in self.phases.items()}
        self.total_steps = sum(self.steps.values())
        self._steps_per_epoch = training.steps_per_epoch(len(rows))
        self._order_seed, self._order = -1, rows

    def at(self, step: int) -> StepInfo:
        """Returns the step of that number, counted from 0 over all phases."""
        phase, local = self._locate(step)
        training, steps = self.phases[phase], self.steps[phase]
        epoch, position = divmod(local, self._steps_per_epoch)
        return StepInfo(
            step=step,
            phase=phase,
            batches=[self._batch(rows, step, local / steps) for rows in self.rows_at(step)],
            peak_lr=training.lr,
            lr_factor=self.schedules[phase].factor(local),
            epoch=epoch + 1,
            epochs_done=(step + 1) / self._steps_per_epoch,
            starts_phase=local == 0,
            ends_epoch=position + 1 == self._steps_per_epoch or local + 1 == steps,
            progress=local / steps,
        )

    def _batch(self, rows: Tensor, step: int, progress: float) -> Batch:
        raw_labels = None if self._raw_labels is None else to_device(self._raw_labels[rows], self._device)
        return Batch(rows, to_device(self._labels[rows], self._device), raw_labels, step, progress)

    def step_in_phase(self, step: int) -> int:
        return self._locate(step)[1]

    def phase_at(self, step: int) -> str | None:
        return self._locate(step)[0]

    def _locate(self, step: int) -> tuple[str | None, int]:
        """Returns a step's phase, and its number within that."""
        for phase, steps in self.steps.items():
            if step < steps:
                return phase, step
            step -= steps
        raise IndexError(f"the run has only {self.total_steps} steps")

    def rows_at(self, step: int) -> tuple[Tensor, ...]:
        """Returns the rows of each of the step's batches. An epoch's last step takes what is left."""
        phase, local = self._locate(step)
        training, (epoch, position) = self.phases[phase], divmod(local, self._steps_per_epoch)
        which = (epoch,) if phase is None else (phase, epoch)
        if (seed := derive_seed(training.seed, "order", *which)) != self._order_seed:
            order = torch.randperm(len(self._rows), generator=torch.Generator().manual_seed(seed))
            self._order_seed, self._order = seed, self._rows[order]
        size = training.batch_size * training.train.accumulation
        chosen = self._order[position * size : (position + 1) * size]
        return tuple(chosen.split(training.batch_size))
