"""What an evaluation found. As JSON, `Evaluation` is the file evaluation.json."""

from typing import Literal

from kdbench.schema import Schema, TaskKindName
from kdbench.tasks.kinds.answers.details import Answer, ClassScores, Confusion, Label, ReliabilityBin


class Estimate(Schema):
    """A figure with its 95% bootstrap interval. All three are None where it is undefined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class Scored(Schema):
    """One model's results against the labels. Without labels it has no metrics."""

    name: str
    version: str  # the hub commit, or the digest of its files
    max_length: int
    truncated_share: float
    reading: str | None  # how its single output is read, unless as a plain score
    metrics: dict[str, Estimate]
    per_class: list[ClassScores]  # without labels, the model's are against the teacher's answers
    confusion: list[Confusion]  # likewise; the fullest cell comes first
    reliability: list[ReliabilityBin]


class NotableRow(Schema):
    """A row on which the two models disagree, or without a teacher one that the model gets wrong."""

    number: int  # of its line or row in the file
    texts: list[str]
    label: Label | None
    model: Answer
    teacher: Answer | None


class Verdict(Schema):
    """Whether a figure keeps to a limit."""

    metric: str
    side: Literal["min", "max"]
    limit: float
    value: float | None
    passed: bool


class Evaluation(Schema):
    """A model's results on one table, alone or beside a teacher's."""

    kdbench_evaluation: int = 1  # the format
    file: str
    unit: str  # what the rows' numbers count: `line` or `row`
    rows: int
    labelled: bool
    classes: tuple[str, ...] | None  # None for scores
    model: Scored
    teacher: Scored | None
    differences: dict[str, Estimate]  # the model's metrics minus the teacher's, paired by row
    agreement: dict[str, Estimate]
    notable_rows: list[NotableRow]
    notes: list[str]
    warnings: list[str]
    lists: TaskKindName | None = None  # the kind of task, where an answer is a list of tags or of labels
    verdicts: list[Verdict] = []  # noqa: RUF012  (pydantic copies it)

    @property
    def figures(self) -> dict[str, Estimate]:
        """The model's figures, by the names that limits use."""
        differences = {f"{name}_difference": found for name, found in self.differences.items()}
        return self.model.metrics | differences | self.agreement
