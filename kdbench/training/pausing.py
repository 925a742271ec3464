"""Pauses a run at a search's rung, and lets it go on from there."""

import shutil
from dataclasses import replace

import torch

from kdbench.console import log
from kdbench.runs.paused_checkpoints import Kept, PausedCheckpoints
from kdbench.runs.rungs import Rung, Rungs, rung_step
from kdbench.runs.selection import selection_split
from kdbench.runs.store import Store
from kdbench.training.calibrated_loss import calibrated_loss
from kdbench.training.data.sampler import StepSampler
from kdbench.training.loop.trainer import Trainer
from kdbench.training.loop.weight_average import WeightAverage
from kdbench.training.setup import Setup
from kdbench.training.spec import RunSpec
from kdbench.training.student import Student


def unpause(spec: RunSpec) -> None:
    """Readies a claimed run that a search may have paused. A forced one loses all that it had."""
    record = Rungs.read(spec.folder)
    if record and record.begun == spec.context.replaces:
        shutil.rmtree(spec.folder.path)
    elif record and record.is_paused:
        record.model_copy(update={"is_paused": False}).save(spec.folder)
    _checkpoints(spec).release(spec.id)


def note_repeats(spec: RunSpec, step: int) -> None:
    """Records it if a run resumes from before its last pause."""
    if (record := spec.rungs()) and step < record.step:
        log.info(f"  it was paused {record.position}, but its checkpoint was not kept")
        repeated = record.repeated_steps + record.step - step
        record.model_copy(update={"step": step, "repeated_steps": repeated}).save(spec.folder)


def train_to(rung: Rung, setup: Setup, student: Student, trainer: Trainer) -> Rungs | None:
    """Trains a resumed run up to a rung, and pauses it there. Returns None if it has finished instead."""
    trainer.train(until=step_of(rung.share, trainer.sampler))
    return None if trainer.is_finished else _pause(setup, student, trainer, rung)


def average_for(rung: Rung, student: Student, sampler: StepSampler) -> WeightAverage:
    """Returns the average that is scored at a rung: over the later half of the steps since the start.

    At a high learning rate the weights jump about until it has decayed, which their mean does not.
    It begins after the previous rung, so that it is the same whether or not that checkpoint was kept.
    """
    after = step_of(max(rung.share / 2, rung.previous), sampler)
    return WeightAverage(student.network, WeightAverage.spread(after, step_of(rung.share, sampler)))


def step_of(share: float, sampler: StepSampler) -> int:
    """Returns the steps before a rung. Earlier phases count in full, since they may train no head."""
    main = sampler.steps[None]
    return sampler.total_steps - main + rung_step(share, main)


def _pause(setup: Setup, student: Student, trainer: Trainer, rung: Rung) -> Rungs:
    """Scores a run at its rung, keeps its checkpoint if the budget allows, and then records the pause."""
    spec, step, folder = setup.spec, trainer.state.step, setup.spec.folder
    loss = None
    if trainer.average and step == step_of(rung.share, trainer.sampler):
        loss = trainer.average.scored_by(lambda: _loss(setup, student))
    if not setup.group.is_first:
        return Rungs(term_sources=spec.term_sources)
    kept = Kept(trainer.checkpoint_size(), spec.context.group, rung.contest, rung.share, loss or 0)
    checkpoints = _checkpoints(spec)
    trainer.guard()
    if checkpoints.has_place(spec.id, kept):
        trainer.write_checkpoint()
        for spare in folder.saved_steps()[1:]:
            spare.unlink(missing_ok=True)
        size = sum(path.stat().st_size for path in folder.saved_steps())
        checkpoints.admit(spec.id, replace(kept, size=size))
    else:
        shutil.rmtree(folder.checkpoints, ignore_errors=True)
    record = spec.rungs() or Rungs(term_sources=spec.term_sources, teacher_weights=spec.teacher_weights())
    position = {"step": step, "total_steps": trainer.sampler.total_steps, "is_paused": True}
    record = record.model_copy(update={"losses": record.losses | {rung.share: loss}, **position})
    record.save(folder)
    log.info(f"  paused {record.position}" + (f": calibrated loss {loss:.4f}" if loss is not None else ""))
    return record


def _loss(setup: Setup, student: Student) -> float:
    data = setup.data
    split = selection_split(data.scored)
    labels = data.kind.labels(data.scored[split], student.splits[split], None)
    if scale := setup.spec.score_scale:
        labels = torch.from_numpy(scale.standard(labels.numpy()))
    return calibrated_loss(student.network, student.splits[split], labels, data.kind.loss, setup.group)


def _checkpoints(spec: RunSpec) -> PausedCheckpoints:
    return PausedCheckpoints(Store(spec.context.output_dir), spec.context.checkpoint.paused_gb)
