"""A task's typed config: its labels, its metrics, and where its rows are."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kdbench.schema import Count, Name, Schema, TaskKind

Metric = Literal["accuracy", "f1", "macro_f1", "matthews", "pearson", "spearman"]
TextColumns = Annotated[tuple[str, ...], Field(min_length=1, max_length=2)]


class HubLayout(Schema):
    """A data set as `datasets.load_dataset` gives it."""

    id: str
    config: str | None = None
    text: TextColumns
    label: str = "label"
    splits: dict[str, str]  # our name -> the hub's


class FileLayout(Schema):
    """Tab-separated files, as in GLUE's original downloads."""

    folder: str
    bundled: bool = False  # inside the package, not under `data_dir`
    text: TextColumns
    label: str = "label"
    spellings: tuple[str, ...] | None = None  # of the classes, where the files do not use their names
    missing_header: tuple[str, ...] | None = None  # the columns of labelled files that have no header
    splits: dict[str, str]  # our name -> file name


class TaskConfig(Schema):
    name: Name
    labels: Annotated[tuple[str, ...], Field(min_length=2)] | None  # in id order; None for regression
    metrics: Annotated[tuple[Metric, ...], Field(min_length=1)]  # the first one ranks and selects
    files: FileLayout
    hub: HubLayout | None = None
    official_rows: dict[str, int] = Field(default_factory=dict)

    @property
    def kind(self) -> TaskKind:
        return "regression" if self.labels is None else "classification"

    @property
    def scored_splits(self) -> list[str]:
        return [split for split in self.files.splits if split.startswith("dev")]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for metric in self.metrics:
            if (metric in ("pearson", "spearman")) != (self.labels is None):
                raise ValueError(f"the metric {metric} does not suit {self.kind}")
        if "f1" in self.metrics and len(self.labels or ()) != 2:
            raise ValueError("f1 needs two classes; use macro_f1")
        if self.files.spellings and len(self.files.spellings) != len(self.labels or ()):
            raise ValueError("files.spellings needs one entry for each of the labels")
        if not {"train", "dev"} <= set(self.files.splits):
            raise ValueError("files.splits needs train and dev")
        return self


class DataSpec(Schema):
    """Which rows a run trains on and is scored on."""

    task: TaskConfig
    data_dir: Path | None = None
    max_train: Count | None = None
    max_eval: Count | None = None
