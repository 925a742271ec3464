"""The interface of a kind of task.

To add a kind, subclass `TaskKind` in a file of this folder. Name it in `TaskKindName` of `schema.py`, in
`declarations.py` and in `catalog.py`. One whose labels are lists subclasses `ListTask`, and has a reader in
`tables/`. `teachers/` has the checks of a ready teacher, and `answers/` what commands need outside a run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from kdbench.features import HeadSpec
from kdbench.losses.margins import choice_margins
from kdbench.tasks.config import FileLayout, HubLayout, TaskConfig
from kdbench.tasks.kinds.class_weights import softmax_weights
from kdbench.tasks.kinds.teachers.base import CheckedTeacher, Reading, ReadyHead, TeacherCheck
from kdbench.tasks.metrics import Array
from kdbench.tasks.readers.rows import COLUMNS, Row, RowSource
from kdbench.tasks.split import Split
from kdbench.tasks.table.config import TableFile
from kdbench.tasks.table.rows import table_source
from kdbench.tasks.tokenization import SplitTokenizer, TokenizedSplit

if TYPE_CHECKING:
    from datasets import Dataset
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase

Predictions = dict[str, Any]  # columns with one value an example: `prediction`, `logits`, and the kind's own

DECIMALS = 6  # of the numbers that `kdbench predict` writes


@dataclass(frozen=True)
class StoredPredictions:
    """One model's predictions for a split, as a run stored them."""

    predictions: list[Any]
    logits: Array  # [rows, C], or for tags [words, C]
    labels: list[Any]


@dataclass(frozen=True)
class Usage:
    """The parts of a model card that show how to use a model. All but `output` and `note` is code."""

    pipeline_tag: str
    output: str  # in words
    texts: str  # the tokenizer's arguments
    truncation: str
    read_output: str  # prints the answer, given `model`, `tokenizer`, `inputs` and `output`
    read_onnx_output: str  # the same, given `folder`, `tokenizer`, `encoded` and `outputs`
    note: str | None = None


class TaskKind(ABC):
    """A kind of task: its rows, tokens, head, losses, predictions and metrics.

    The methods come in the order in which a run meets them. Those that compare models come last.
    """

    row_columns: ClassVar[dict[str, pa.DataType]] = COLUMNS
    input_columns: ClassVar[tuple[str, ...]] = ("texts",)  # those that a row keeps when it loses its label
    uses_windows: ClassVar[bool] = False  # a long example becomes several inputs, and is not truncated
    can_augment: ClassVar[bool] = True  # its labels survive the replacement of words
    has_numeric_labels: ClassVar[bool] = False  # so they can be standardised, and predictions subtracted
    counted_unit: ClassVar[str] = "rows"  # what has a class

    def __init__(self, task: TaskConfig) -> None:
        self.task = task

    @property
    @abstractmethod
    def head(self) -> HeadSpec:
        """The head that a model needs for the task."""

    @property
    def texts_per_row(self) -> int:
        return len(self.task.text_columns)

    @abstractmethod
    def read_file(self, layout: FileLayout, path: Path, labelled: bool) -> Iterator[Row]:
        """Yields the rows of one file of a built-in task."""

    @abstractmethod
    def read_hub(self, layout: HubLayout, rows: "Dataset", labelled: bool) -> Iterator[Row]:
        """Yields the rows of one split of a data set on the hub."""

    def read_table(self, file: TableFile, classes: tuple[str, ...] | None, cache_dir: Path) -> RowSource:
        """Returns the source of the rows of a user's table."""
        return table_source(file, classes, cache_dir)

    def read_extra(
        self, layout: FileLayout, path: Path, as_table: Callable[[], Iterator[Row]]
    ) -> Iterator[Row]:
        """Yields the rows of a file that `task.extra` adds to a built-in task. `as_table` reads any table."""
        return self.read_file(layout, path, True)

    def teacher_reading(self, head: ReadyHead, train: Split | None) -> Reading:
        """Returns how a ready teacher is read. Raises UserError if its outputs do not suit the task."""
        return Reading(tuple(range(len(self.head.output_names))))

    def teacher_check(self, teacher: CheckedTeacher) -> TeacherCheck:
        """Returns what holds a ready teacher against the task's labels, if dev has any."""
        return self._check_on_labels(teacher) if self.task.has_labels("dev") else TeacherCheck(teacher)

    def _check_on_labels(self, teacher: CheckedTeacher) -> TeacherCheck:
        return TeacherCheck(teacher)

    def labelled_by(self, split: Split, predictions: Sequence[Any]) -> Split:
        """Returns the split with a teacher's predictions for labels. Its digest stays."""
        return replace(split, teacher_answers=np.array(predictions, dtype=np.float32))

    def row_classes(self, split: Split) -> Array | None:
        """Returns the id of each row's class [rows], or None unless a row has exactly one."""
        return None

    def class_counts(self, split: Split) -> tuple[Array, int]:
        """Returns how many of the split's labelled rows or words have each class [C], and their number."""
        ids = split.labels[np.isfinite(split.labels)].astype(np.int64)
        return np.bincount(ids, minlength=len(self.task.labels or ())), len(ids)

    def skew_note(self, counts: Array) -> str | None:
        """Returns advice for the plan, if these `class_counts` call for class weights."""
        return None

    def class_weights(self, train: Split) -> Array | None:
        """Returns the weights [C] that `task.class_weights` asks for, if any."""
        asked = self.task.class_weights
        return None if asked is None else softmax_weights(asked, self.class_counts(train)[0])

    def starting_bias(self, train: Split) -> Array | None:
        """Returns the bias [C] that a new head starts from, or None to leave it as it was drawn."""
        return None

    def tokenizer(self, base: "PreTrainedTokenizerBase", max_length: int) -> SplitTokenizer:
        """Returns what turns the task's rows into a model's inputs."""
        return SplitTokenizer(base, max_length)

    def texts(self, split: Split) -> list[list[str]]:
        """Returns a split's texts in the form that its tokenizer takes from memory."""
        return list(split.values("texts"))

    def first_unlabeled(self, split: Split, inputs: TokenizedSplit) -> int:
        """Returns the first of the inputs that has no label. Such inputs come last."""
        return int(np.isfinite(split.labels).sum())

    @abstractmethod
    def labels(self, split: Split, inputs: TokenizedSplit, teacher_logits: Array | None) -> Tensor:
        """Returns a label for each input. `teacher_logits` give those of the inputs that have none."""

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns the task loss, a scalar. The shapes are those of `Features.logits` and `Batch.labels`.

        `weights` are those of `class_weights`, which only a kind with classes gets.
        """

    def training_loss(self, train: Split, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
        """Returns `loss` with the class weights of these training rows."""
        if (weights := self.class_weights(train)) is None:
            return self.loss
        return partial(self.loss, weights=torch.tensor(weights, dtype=torch.float32).to(device))

    @abstractmethod
    def soft_loss(self, student: Tensor, teacher: Tensor, temperature: float, t_squared: bool) -> Tensor:
        """Returns the loss of the student's logits against the teacher's soft targets, a scalar.

        `losses.soft_target` suits only logits whose last axis is one choice, or a single score.
        """

    def tuned(self, rows: Split, logits: Array) -> Self:
        """Returns the kind with its decoding tuned to one model, whose logits of held-out rows these are."""
        return self

    def save_to(self, config: "PreTrainedConfig") -> None:  # noqa: B027  (most kinds have nothing to save)
        """Writes into a model's config what decoding its logits takes."""

    def as_saved(self, config: "PreTrainedConfig", order: Sequence[int] | None = None) -> Self:
        """Returns the kind with the decoding that `save_to` wrote. `order` is which output each class is."""
        return self

    def unpadded(self, logits: Tensor, lengths: Array) -> Tensor:
        """Returns a batch's logits as `labels` and `postprocess` take them. `lengths` [B] are in tokens."""
        if not self.head.per_token:
            return logits
        return logits.mT[torch.arange(logits.shape[2]) < torch.tensor(lengths).unsqueeze(1)]

    def decode(self, logits: Array) -> Any:
        """Returns the predictions of the logits [rows, C], for a head that reads a text as a whole."""
        raise NotImplementedError

    @abstractmethod
    def postprocess(self, texts: Iterable[list[str]], inputs: TokenizedSplit, logits: Array) -> Predictions:
        """Decodes the logits of all inputs into one prediction an example."""

    @abstractmethod
    def compute_metrics(self, split: Split, predictions: Predictions) -> dict[str, float]:
        """Returns each of the task's metrics, as a fraction."""

    @abstractmethod
    def label_columns(self, split: Split) -> dict[str, Any]:
        """Returns the columns that a run stores beside its predictions, with `label` among them."""

    def logits_column(self, logits: Any) -> pa.Array:
        """Returns the logits of `postprocess` as a run stores them."""
        rows = np.asarray(logits, dtype=np.float32)
        return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])

    def stored_logits(self, column: list[Any]) -> Array:
        """Returns that column's values in the form of `StoredPredictions.logits`."""
        return np.array(column, dtype=np.float64)

    @property
    @abstractmethod
    def prediction_columns(self) -> dict[str, Any]:
        """The names and types of the columns that `kdbench predict` adds to a table."""

    @abstractmethod
    def prediction_rows(self, predictions: Predictions, spread: float) -> list[list[Any]]:
        """Returns each example's cells in those columns. `spread` is that of standardised scores, or 1."""

    @property
    @abstractmethod
    def usage(self) -> Usage:
        """The parts of a model card that depend on the kind."""

    @abstractmethod
    def describe_label(self, label: Any) -> str:
        """Returns a stored label or prediction in words."""

    def describe_prediction(self, stored: StoredPredictions, row: int) -> str:
        """Returns one row's prediction in words."""
        return self.describe_label(stored.predictions[row])

    @abstractmethod
    def constant_prediction(self, predictions: Sequence[Any], labels: Sequence[Any]) -> str | None:
        """Returns in words the one answer of a model that has collapsed, and None for any other model."""

    @abstractmethod
    def restoration(self, student: Sequence[Any], teacher: Sequence[Any]) -> dict[str, float]:
        """Returns the student's scores if the teacher's predictions were the truth (FSD, section 5.2.1)."""

    @abstractmethod
    def distances(self, student: StoredPredictions, teacher: StoredPredictions) -> Array:
        """Returns how far apart the two models are on each example, [rows]."""

    def answer_margins(self, logits: Tensor, mask: Tensor) -> Tensor:
        """Returns how sure a model is of each answer. A span's choices are its positions."""
        return choice_margins(logits, mask)

    def compare_logits(self, student: Tensor, teacher: Tensor) -> tuple[float, float | None]:
        """Returns the share of the teacher's variance that a student misses, and their agreement.

        The logits are [texts, C], or [tokens, C]. A score has no agreement.
        """
        if teacher.shape[1] == 1:
            return unexplained_variance(student, teacher), None
        # A softmax ignores what all its logits share.
        student, teacher = (logits - logits.mean(1, keepdim=True) for logits in (student, teacher))
        agreement = float((student.argmax(1) == teacher.argmax(1)).float().mean())
        return unexplained_variance(student, teacher), agreement


def unexplained_variance(student: Tensor, teacher: Tensor) -> float:
    """Returns the mean squared error of logits [rows, C], over their variance in the teacher."""
    return float((student - teacher).square().mean() / teacher.var(0, correction=0).mean().clamp_min(1e-12))
