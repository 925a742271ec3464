"""The interfaces through which commands read tables for a model, and score its answers. E examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from kdbench.errors import UserError
from kdbench.schema import TaskKindName
from kdbench.tasks.kinds.answers.details import Answer, Breakdown, Label
from kdbench.tasks.kinds.answers.measures import Measure
from kdbench.tasks.metrics import Array
from kdbench.tasks.table.columns import ColumnHints
from kdbench.tasks.table.config import Columns, DecimalMark, Location, TableFile
from kdbench.tasks.table.rows import TableScan
from kdbench.tasks.table.sheet import Sheet
from kdbench.tasks.table.task import Remarks

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

    from kdbench.features import HeadSpec
    from kdbench.tasks.kinds.base import Predictions, TaskKind

Refusal = Callable[[str], UserError]  # its message goes on with the text after a model's name


@dataclass(frozen=True)
class Rows:
    """A table's usable rows, before any model says what their labels mean."""

    form: "AnswerForm"  # that has read them
    file: TableFile
    scan: TableScan
    numbers: list[int]  # of each one's line or row in the file
    texts: list[list[str]]
    cells: list[str] | None  # each one's label as text. A list is JSON
    first_seen: dict[str, int]  # the line or row of each different label, or item of a list
    remarks: Remarks

    @property
    def key(self) -> str:
        """The argument that named the table."""
        return self.file.location.key


@dataclass(frozen=True)
class Examples:
    """Rows whose labels are matched to a model's outputs."""

    rows: Rows
    scoring: "Scoring"
    classes: tuple[str, ...] | None  # None for scores
    labels: Array | None  # [E], in the form that `Scoring.decode` gives
    remarks: Remarks  # those of `rows` too


class AnsweringModel(Protocol):
    """What a loaded model can do on the examples. Its outputs are in its own order."""

    @property
    def outputs(self) -> int: ...

    @property
    def order(self) -> tuple[int, ...]:
        """Which of its outputs each of the examples' classes is."""

    @property
    def gives_sigmoid(self) -> bool: ...

    def require_trained_biases(self) -> None:
        """Raises UserError if the head's biases are as they start."""

    def require_trained_head(self, targets: Callable[[Array], Array]) -> None:
        """Refuses, or warns of, a head that looks fresh. `targets` turns labels [B] into [B, outputs]."""

    def text_logits(self) -> tuple[Array, int]:
        """Returns the logits [E, outputs] of a head for whole texts, and how many rows were cut."""

    def predictions(self, kind: "TaskKind") -> tuple[list[Any], int]:
        """Returns each example's prediction as a run of that kind makes it, and how many rows were cut."""


class Scoring(ABC):
    """How the answers of models with certain outputs are got, measured and described."""

    worst_errors: ClassVar[str] = "largest"  # in words: those that `errors` puts first

    @abstractmethod
    def read_labels(
        self, rows: Rows, cells: list[str], decimal: DecimalMark | None, remarks: Remarks
    ) -> Array:
        """Returns the labels [E] in the rows' cells. Raises UserError at one that no output stands for."""

    @abstractmethod
    def head(self, examples: Examples) -> "HeadSpec":
        """Returns the head that a model is loaded with."""

    @abstractmethod
    def require_training(self, model: AnsweringModel) -> None:
        """Raises UserError if the model's head has never been trained."""

    @abstractmethod
    def answers(self, model: AnsweringModel, examples: Examples) -> tuple[Array, int]:
        """Returns the model's answers [E, ...], and the number of rows that were cut."""

    @abstractmethod
    def answers_in(self, predictions: "Predictions") -> Array:
        """Returns a run's predictions as answers that the main measure can score."""

    @abstractmethod
    def decode(self, answers: Array) -> Array:
        """Returns answers in the form of labels, [E]."""

    @property
    @abstractmethod
    def measures(self) -> dict[str, Measure]:
        """The figures of a model against the labels. The first is the main one."""

    @property
    @abstractmethod
    def agreement_measures(self) -> dict[str, Measure]:
        """The figures of a model against a teacher's decoded answers."""

    @property
    @abstractmethod
    def agreement_meaning(self) -> str:
        """What the figure `agreement` is, in words."""

    def breakdown(self, examples: Examples, reference: Array, answers: Array) -> Breakdown:
        """Returns the details of answers against a reference, which is the labels or a teacher's."""
        return Breakdown()

    @abstractmethod
    def errors(self, examples: Examples, labels: Array, answers: Array) -> Array:
        """Returns how wrong each answer is, [E]. A right one has 0."""

    @abstractmethod
    def disagreements(self, examples: Examples, teacher: Array, answers: Array) -> Array:
        """Returns how far each answer is from the teacher's, [E]."""

    @abstractmethod
    def describe_label(self, examples: Examples, label: Any) -> Label: ...

    @abstractmethod
    def describe_answer(self, examples: Examples, answer: Any) -> Answer: ...


class AnswerForm(ABC):
    """The form of a model's answers, which its config tells, and the tables that go with it."""

    @property
    @abstractmethod
    def name(self) -> TaskKindName | None:
        """What `catalog.form_of_kind` finds it by."""

    @property
    def task_keys(self) -> dict[str, Any]:
        """The config keys that make `task=table` read texts for such a model."""
        return {}

    @abstractmethod
    def open(self, location: Location, hints: ColumnHints, cache_dir: Path) -> tuple[Sheet, Columns]:
        """Opens a table, and chooses its columns."""

    @abstractmethod
    def texts(self, cells: Sequence[Any]) -> list[str]:
        """Returns the texts in the cells of a row's text columns. A missing one is empty."""

    @abstractmethod
    def scan(self, location: Location, hints: ColumnHints, cache_dir: Path) -> TableScan:
        """Checks a whole table, and keeps none of its rows."""

    @abstractmethod
    def read_rows(
        self,
        location: Location,
        hints: ColumnHints,
        cache_dir: Path,
        needs_labels: bool,
        names: tuple[str, ...],
    ) -> Rows:
        """Reads a table. Unless it `needs_labels`, it may have none. `names` are those of the outputs."""

    def classes(
        self, config: "PreTrainedConfig", has_sigmoid: bool, refusal: Refusal
    ) -> tuple[str, ...] | None:
        """Returns the classes of a model's outputs, or None for a score. It may refuse the model."""
        return tuple(str(name) for _, name in sorted((config.id2label or {}).items()))

    @abstractmethod
    def scoring(self, classes: tuple[str, ...] | None) -> Scoring:
        """Returns the scoring of models with those classes."""
