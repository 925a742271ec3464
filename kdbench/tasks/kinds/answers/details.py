"""The details of an evaluation: by class, by confidence and by row."""

from dataclasses import dataclass, field

from kdbench.schema import Schema

Label = str | float  # a class's name, a score, or a list in words


class ClassScores(Schema):
    """One class's scores. A ratio over no rows is None."""

    name: str
    precision: float | None
    recall: float | None
    f1: float | None
    support: int
    predicted: int


class Confusion(Schema):
    """One cell of the confusion matrix that is not 0."""

    reference: str
    predicted: str
    rows: int


class ReliabilityBin(Schema):
    """The rows whose confidence is above `low` and at most `high`."""

    low: float
    high: float
    rows: int
    confidence: float
    accuracy: float


class Answer(Schema):
    prediction: Label
    confidence: float | None  # the probability of the predicted class


@dataclass(frozen=True)
class Breakdown:
    """One model's results by class and by confidence, as far as its answers have those."""

    per_class: list[ClassScores] = field(default_factory=list)
    confusion: list[Confusion] = field(default_factory=list)
    reliability: list[ReliabilityBin] = field(default_factory=list)
