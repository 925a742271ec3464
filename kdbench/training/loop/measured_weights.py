"""Fixes the weight of each term that has a `gradient_share`, by the gradients of a phase's first batches."""

import math
from collections.abc import Collection, Mapping
from statistics import fmean

from kdbench.console import log
from kdbench.terms.buffers import remember_buffers
from kdbench.terms.task import TaskLoss
from kdbench.terms.weighted import ON_LOGITS
from kdbench.training.data.sampler import StepInfo, StepSampler
from kdbench.training.distributed.share import share_of
from kdbench.training.loop.gradient_norms import gradient_norms
from kdbench.training.loop.step import Step
from kdbench.training.objective import student_features

_BATCHES = 4
_RETRIES = frozenset(10 * 2**power for power in range(30))  # the steps of a phase that try again
_NOISE = 1e-6  # a norm so much smaller than the other is rounding error
_LOSS_SCALES = (2.0**16, 2.0**8, 1.0, 2.0**-8)  # under fp16, the first that does not overflow
_LABELS = "task loss"  # where no term stands for it. No term's own name has a space


def fix_weights(step: Step, sampler: StepSampler, info: StepInfo, fixed: Collection[str]) -> dict[str, float]:
    """Measures and sets the weights that are due before this step, and returns them by term.

    A term without a gradient, such as one that a copy of the teacher already satisfies, keeps the weight 1
    and is measured again later. So do all if the task loss has none.
    """
    asked, local = step.objective.asked_shares, sampler.step_in_phase(info.step)
    if not (waiting := _waiting(step, info.phase, fixed)):
        return {}
    left, weights = sampler.steps[info.phase] - local, {}
    if local == 0 or local in _RETRIES:
        numbers = range(info.step, info.step + min(_BATCHES, left))
        reference, norms = _mean_norms(step, [sampler.at(number) for number in numbers], waiting)
        # Rounded, so that the same weight given by hand trains the same model.
        weights = {
            name: float(f"{asked[name] * reference / norm:.3g}")
            for name, norm in norms.items()
            if _NOISE * reference < norm < reference / _NOISE
        }
        step.objective.set_weights(weights)
        found = (f"{name} {weights[name]:g}" if name in weights else f"{name} not yet" for name in waiting)
        log.info(f"  weights by gradient share, from step {info.step + 1}: {', '.join(found)}")
    return weights


def warn_of_unmeasured(step: Step, phase: str | None, fixed: Collection[str]) -> None:
    """Warns of the terms whose weights are still not measured when their phase ends."""
    if never := _waiting(step, phase, fixed):
        log.warning(
            f"the weight of {', '.join(never)} stayed at 1, since it or the task loss had no gradient when "
            "measured. Give it a weight in place of its gradient_share."
        )


def _waiting(step: Step, phase: str | None, fixed: Collection[str]) -> list[str]:
    names = (term.name for term in step.objective.weighted(phase))
    return [name for name in names if name in step.objective.asked_shares and name not in fixed]


def _mean_norms(step: Step, infos: list[StepInfo], names: list[str]) -> tuple[float, dict[str, float]]:
    """Returns the norm of the gradient that the shares are of, and of each named term's at weight 1."""
    step.student.network.train()
    references = _references(step, infos[0].phase)
    restore = remember_buffers(step.objective.terms)
    norms = [_norms(step, info, [*references, *names]) for info in infos]
    restore()
    means = {name: fmean(of_batch[name] for of_batch in norms) for name in norms[0]}
    reference = sum(weight * means[name] for name, weight in references.items())
    return reference, {name: means[name] for name in names}


def _references(step: Step, phase: str | None) -> dict[str, float]:
    """Returns the weights of what the shares are of: the task loss, or else the other terms on the logits.

    Without either it is the task loss at weight 1, although that does not train.
    """
    terms = [term for term in step.objective.weighted(phase) if term.name not in step.objective.asked_shares]
    on_labels = [term for term in terms if isinstance(term.module, TaskLoss)]
    on_logits = [term for term in terms if not term.layers.student]
    return {term.name: term.weight for term in on_labels or on_logits} or {_LABELS: 1}


def _norms(step: Step, info: StepInfo, names: list[str]) -> dict[str, float]:
    """Returns the norms of the named losses' gradients, at weight 1, on the step's first batch."""
    batch = info.batches[0]
    step.reseed("gradient share", info.step)
    _, values = step.objective(step.student, step.context.teacher, batch, info.phase, detach=False)
    if _LABELS in names:
        step.reseed("gradient share", info.step)  # for the same dropout
        share = share_of(step.group, step.student.lengths(batch.rows))
        (features,) = student_features(step.student, [ON_LOGITS], batch.rows, share)
        values[_LABELS] = step.context.task_loss(features.logits, batch.labels)
    found: dict[str, float] = {}
    for scale in _LOSS_SCALES if step.optimizer.scaler.is_enabled() else (1.0,):
        losses = {name: scale * values[name] for name in names if not _is_known(found, name)}
        norms = gradient_norms(losses, step.student.network, step.group)
        found |= {name: norm.item() / scale for name, norm in norms.items()}
    return found


def _is_known(norms: Mapping[str, float], name: str) -> bool:
    return math.isfinite(norms.get(name, math.nan))
