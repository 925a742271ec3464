"""What classification and regression share: one label for a whole text, or for a pair of texts."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from kdbench.errors import UserError
from kdbench.tasks.config import FileLayout, HubLayout
from kdbench.tasks.kinds.base import Predictions, TaskKind, Usage
from kdbench.tasks.metrics import Array, score
from kdbench.tasks.readers.files import labelled_rows
from kdbench.tasks.readers.rows import Row
from kdbench.tasks.split import Split
from kdbench.tasks.tokenization import TokenizedSplit

if TYPE_CHECKING:
    from datasets import Dataset

AUTO_CLASS = "AutoModelForSequenceClassification"


class SequenceTask(TaskKind):
    """A task whose logits are [B, C], and whose labels are [B]."""

    label_dtype: ClassVar[torch.dtype]

    @abstractmethod
    def decode(self, logits: Array) -> Array:
        """Returns the predictions [rows] of the logits [rows, C]."""

    def read_file(self, layout: FileLayout, path: Path, labelled: bool) -> Iterator[Row]:
        return labelled_rows(self.task.labels or (), layout, path, labelled)

    def read_hub(self, layout: HubLayout, rows: "Dataset", labelled: bool) -> Iterator[Row]:
        from kdbench.tasks.readers import hub  # `datasets` takes a second to import

        return hub.labelled_rows(rows, layout, layout.spellings or self.task.labels, labelled)

    def read_extra(
        self, layout: FileLayout, path: Path, as_table: Callable[[], Iterator[Row]]
    ) -> Iterator[Row]:
        if path.suffix in {Path(file).suffix for file in layout.splits.values()}:
            with suppress(UserError):
                return iter(list(self.read_file(layout, path, True)))
        return as_table()

    def labels(self, split: Split, inputs: TokenizedSplit, teacher_logits: Array | None) -> Tensor:
        labels = split.labels.copy()
        if teacher_logits is not None:
            labels[self.first_unlabeled(split, inputs) :] = self.decode(teacher_logits)
        return torch.from_numpy(labels).to(self.label_dtype)

    def postprocess(self, texts: Iterable[list[str]], inputs: TokenizedSplit, logits: Array) -> Predictions:
        return {"prediction": self.decode(logits), "logits": logits}

    def compute_metrics(self, split: Split, predictions: Predictions) -> dict[str, float]:
        return score(
            self.task.metrics_of(split.teacher_answers is None), split.labels, predictions["prediction"]
        )

    def label_columns(self, split: Split) -> dict[str, Any]:
        return {"label": torch.from_numpy(split.labels).to(self.label_dtype).numpy()}

    def _usage(self, output: str, read_output: str, read_onnx_output: str) -> Usage:
        texts = '"A text.", "Its pair."' if self.texts_per_row == 2 else '"A text."'
        return Usage("text-classification", output, texts, "True", read_output, read_onnx_output)
