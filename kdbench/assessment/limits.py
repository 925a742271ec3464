"""The limits of `--min` and `--max`, by which an evaluation gates a release."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kdbench.assessment.results import Evaluation, Verdict
from kdbench.errors import UserError, did_you_mean
from kdbench.tasks.kinds.answers.base import Scoring
from kdbench.tasks.kinds.answers.measures import AGREEMENTS, METRICS, Measure

Side = Literal["min", "max"]


@dataclass(frozen=True)
class Limit:
    """The least or the most that a figure may be."""

    side: Side
    metric: str
    value: float

    @classmethod
    def parse(cls, side: Side, text: str) -> "Limit":
        """Reads `METRIC=VALUE`, and refuses what no model and no table could make right."""
        metric, _, number = (part.strip() for part in text.partition("="))
        known = METRICS | _differences(METRICS) | AGREEMENTS
        if "=" in text and metric not in known:
            names = ", ".join([*METRICS, *AGREEMENTS])
            raise UserError(
                f"--{side}: there is no metric {metric!r}.{did_you_mean(metric, known)} Choose from {names}, "
                "or a difference such as accuracy_difference."
            )
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            example = "accuracy=0.9" if side == "min" else "ece=0.05"
            raise UserError(f"--{side}: {text!r} is not a metric with a number. Write --{side} {example}.")
        limit = cls(side, metric, value)
        limit.check(known)
        return limit

    def check(self, available: Mapping[str, Measure]) -> None:
        """Raises UserError unless its figure is available, lies on its side and could reach its value."""
        flag, metric = f"--{self.side}", self.metric
        if (measure := available.get(metric)) is None:
            if metric == "agreement" or metric.removesuffix("_difference") in available:
                remedy = "Add --against TEACHER, or choose"
            else:
                remedy = "Choose" if available.keys() & METRICS else "Name a file with labels, or choose"
            raise UserError(f"{flag}: this evaluation has no {metric}. {remedy} from {', '.join(available)}.")
        if measure.is_error != (self.side == "max"):
            better, other = ("lower", "--max") if measure.is_error else ("higher", "--min")
            raise UserError(f"{flag}: a {better} {metric} is better. Limit it with {other}.")
        if not measure.least <= self.value <= measure.most:
            fraction = self.value / 100
            is_percentage = measure.is_fraction and measure.least <= fraction <= measure.most
            remedy = f"Write {flag} {metric}={fraction:g} for {self.value:g}%." if is_percentage else ""
            raise UserError(
                f"{flag}: {metric} lies between {measure.least:g} and {measure.most:g}, and cannot be "
                f"{self.value:g}. {remedy or 'Give a value in that range.'}"
            )


def available_measures(scoring: Scoring, labelled: bool, against: bool) -> dict[str, Measure]:
    """Returns the figures that an evaluation will have, by the names of `Evaluation.figures`."""
    metrics = scoring.measures if labelled else {}
    return metrics | (_differences(metrics) | scoring.agreement_measures if against else {})


def with_verdicts(evaluation: Evaluation, limits: Sequence[Limit]) -> Evaluation:
    """Returns the evaluation with a verdict for each limit. An undefined figure fails."""
    verdicts = []
    for limit in limits:
        value = evaluation.figures[limit.metric].value
        sign = 1 if limit.side == "min" else -1
        # The slack is for rounding: 0.89 - 0.91 must meet -0.02.
        passed = value is not None and sign * (value - limit.value) >= -1e-12 * abs(limit.value)
        verdicts.append(
            Verdict(metric=limit.metric, side=limit.side, limit=limit.value, value=value, passed=passed)
        )
    return evaluation.model_copy(update={"verdicts": verdicts})


def _differences(metrics: Mapping[str, Measure]) -> dict[str, Measure]:
    return {f"{name}_difference": replace(measure, least=-measure.most) for name, measure in metrics.items()}
