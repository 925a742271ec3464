"""Logs each term's share of the gradient twice a phase, and warns when some drown the rest."""

from collections.abc import Iterable, Mapping, Sequence

from kdbench.console import log
from kdbench.terms.task import TaskLoss
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.data.sampler import StepInfo, StepSampler

_KEY = "gradient_shares/"  # before a term's name, in the curve
_SECOND_AT, _SECOND_FROM = 0.1, 20  # a share of the phase's steps, but no earlier than this step
_DROWNING = 0.95  # also at the first step, since Adam remembers a large gradient for hundreds more
_DROWNING_IN_A_TRIAL = 0.999  # a phase that ends before the second measurement only tries a command out


def is_due(sampler: StepSampler, info: StepInfo, last: int) -> bool:
    """Whether the shares are to be measured at this step, if they last were at the step `last`."""
    first = info.step - sampler.step_in_phase(info.step)
    second = first + max(_SECOND_FROM, round(_SECOND_AT * sampler.steps[info.phase])) - 1
    return last < first or last < second <= info.step


def report_shares(
    terms: Sequence[WeightedTerm],
    norms: Mapping[str, float],
    info: StepInfo,
    phase_steps: int,
    earlier: Mapping[str, float],
) -> dict[str, float]:
    """Logs each term's norm as a share of their sum, and returns the shares under their keys in the curve.

    `earlier` are the last shares, so that no warning comes twice.
    """
    if not (total := sum(norms.values())):
        return {}
    shares = {name: norm / total for name, norm in sorted(norms.items(), key=lambda item: -item[1])}
    listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
    log.info(f"  shares of the gradient at step {info.step + 1}: {listed}")
    limit = _DROWNING_IN_A_TRIAL if phase_steps < _SECOND_FROM else _DROWNING
    is_held_back = any(term.weight_at(info.progress) < term.weight for term in terms)  # as the user means it
    if (
        not is_held_back
        and (loud := _drowning(terms, shares, limit))
        and not _drowning(terms, earlier, limit)
    ):
        key = f"+terms.{loud[0]}" if len(loud) == 1 else "method"
        log.warning(
            f"{', '.join(loud)} {'give' if loud[1:] else 'gives'} {sum(shares[name] for name in loud):.1%} "
            "of "
            f"the gradient at step {info.step + 1}, which drowns the other terms. If you do not mean that, "
            f"lower the weight, or have it measured with {key}.gradient_share=0.3 or the like."
        )
    return {_KEY + name: share for name, share in shares.items()}


def _drowning(terms: Sequence[WeightedTerm], shares: Mapping[str, float], limit: float) -> list[str]:
    """Returns the one term above the limit, or else the terms on layers if they are above it together."""
    alone = [[term.name] for term in terms if not isinstance(term.module, TaskLoss)]
    for names in (*alone, [term.name for term in terms if term.layers.student]):
        if len(names) < len(terms) and sum(shares.get(name, 0) for name in names) > limit:
            return names
    return []


def last_shares(records: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Returns each term's last share in a curve."""
    logged = (item for record in records for item in record.items())
    return {key.removeprefix(_KEY): share for key, share in logged if key.startswith(_KEY)}
