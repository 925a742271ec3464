"""What `kdbench analyze` finds, as it is stored in a run's folder. docs/reports.md defines each number."""

from typing import Literal

from kdbench.files import write_json
from kdbench.runs.store import RunFolder
from kdbench.schema import Schema

Matrix = list[list[float]]
Side = Literal["student", "teacher"]


class Disagreement(Schema):
    """A dev row on which the student and the teacher are far apart."""

    row: int  # its position in the dev file
    texts: list[str]
    label: str
    student: str
    teacher: str
    distance: float


class Cost(Schema):
    """A model's size, arithmetic and latency."""

    parameters: int
    flops: int
    milliseconds: float


class TokenMaps(Schema):
    """The relations between one example's tokens, under each normalisation."""

    tokens: list[str]
    by_normalization: dict[str, Matrix]


class Insides(Schema):
    """The diagnostics that need both models' weights."""

    rows: int
    batch_size: int
    batch_cka: Matrix  # the teacher's batches by the student's
    noise_cka: float  # the mean diagonal for random states of the same lengths
    layer_cka: Matrix  # the student's layers by the teacher's
    relation_difference: dict[str, float]
    intra_class_similarity: dict[Side, dict[str, float]]
    example: int
    token_maps: dict[Side, TokenMaps]
    cost: dict[Side, Cost]
    threads: int

    @property
    def mean_diagonal(self) -> float:
        return sum(row[index] for index, row in enumerate(self.batch_cka)) / len(self.batch_cka)


class Analysis(Schema):
    """One student's diagnostics against its teacher: the contents of `analysis.json`."""

    format: Literal[1] = 1
    run: str
    teacher: str  # its run, or its checkpoint
    restoration: dict[str, float]
    disagreements: list[Disagreement]
    time_against_kd: float | None
    insides: Insides | None

    def save(self, folder: RunFolder) -> None:
        write_json(folder.analysis, self.model_dump(mode="json"))
