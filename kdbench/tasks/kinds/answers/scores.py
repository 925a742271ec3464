"""Scores answers that are numbers [E, 1], against numbers [E]."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kdbench.errors import UserError
from kdbench.tasks.kinds.answers.base import AnsweringModel, Examples, Rows, Scoring
from kdbench.tasks.kinds.answers.details import Answer
from kdbench.tasks.kinds.answers.measures import AGREEMENTS, OF_SCORES, Measure
from kdbench.tasks.metrics import Array
from kdbench.tasks.table.config import DecimalMark
from kdbench.tasks.table.labels import parse_score
from kdbench.tasks.table.rows import TableScan
from kdbench.tasks.table.task import Remarks

if TYPE_CHECKING:
    from kdbench.features import HeadSpec
    from kdbench.tasks.kinds.base import Predictions


class ScoreScoring(Scoring):
    """The scoring of one output, which is the score itself or goes through a sigmoid."""

    def read_labels(
        self, rows: Rows, cells: list[str], decimal: DecimalMark | None, remarks: Remarks
    ) -> Array:
        mark = _decimal_mark(rows.scan, decimal)
        return np.array([parse_score(cell, mark) for cell in cells], dtype=np.float64)

    def head(self, examples: Examples) -> "HeadSpec":
        from kdbench.tasks.kinds.regression import SCORE_HEAD  # loads torch

        return SCORE_HEAD

    def require_training(self, model: AnsweringModel) -> None:
        model.require_trained_head(lambda labels: labels[:, None])

    def answers(self, model: AnsweringModel, examples: Examples) -> tuple[Array, int]:
        from scipy.special import expit

        logits, truncated = model.text_logits()
        return expit(logits) if model.gives_sigmoid else logits, truncated

    def answers_in(self, predictions: "Predictions") -> Array:
        return np.asarray(predictions["logits"])

    def decode(self, answers: Array) -> Array:
        return answers[:, 0]

    @property
    def measures(self) -> dict[str, Measure]:
        return OF_SCORES

    @property
    def agreement_measures(self) -> dict[str, Measure]:
        return AGREEMENTS

    @property
    def agreement_meaning(self) -> str:
        return "Pearson's correlation of the two models' scores, and mean_gap their mean distance"

    def errors(self, examples: Examples, labels: Array, answers: Array) -> Array:
        return np.asarray(np.abs(answers[:, 0] - labels))

    def disagreements(self, examples: Examples, teacher: Array, answers: Array) -> Array:
        return self.errors(examples, teacher[:, 0], answers)

    def describe_label(self, examples: Examples, label: Any) -> float:
        return float(label)

    def describe_answer(self, examples: Examples, answer: Any) -> Answer:
        return Answer(prediction=float(answer[0]), confidence=None)


def _decimal_mark(scan: TableScan, given: DecimalMark | None) -> DecimalMark:
    """Returns the mark under which every label is a score. The tally's own errors name config keys."""
    tally = scan.tally
    try:
        return tally.decimal_mark(scan.place, given)
    except UserError as error:
        misfits = [found for mark, found in tally.misfits.items() if given in (None, mark)]
        if tally.doubtful and not misfits:
            number, cell = tally.doubtful
            fault = "may have a decimal mark or one of thousands. Set --decimal=, or --decimal=. (a point)."
        else:
            number, cell = max(misfits)
            fault = (
                "is not a number, but the model gives a score. Mend it, or, if the model's one output is "
                "the log-odds of a class, name the two classes with --labels LOW,HIGH."
            )
        raise UserError(f"{scan.place} {number}: the label {cell[:40]!r} {fault}") from error
