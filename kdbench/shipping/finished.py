"""A finished run, opened for use."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import pyarrow as pa
import torch
from pyarrow import parquet
from transformers import PreTrainedModel

from kdbench.errors import UnavailableError, UserError, storage_problem
from kdbench.models.feature_model import FeatureModel
from kdbench.models.integrity import find_damage
from kdbench.models.loading import load_classifier
from kdbench.models.metadata import ModelMetadata, load_metadata
from kdbench.models.sources import fetch, local_source, pin
from kdbench.runs.restoring import restore_command
from kdbench.runs.store import Result, RunFolder, Store, has_teacher_model
from kdbench.shipping.dev_rows import cached_dev, dev_file, with_dev_file
from kdbench.tasks.config import DataSpec, TaskConfig
from kdbench.tasks.data import load_split
from kdbench.tasks.kinds.base import Predictions, TaskKind
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.tasks.metrics import Array
from kdbench.tasks.split import Split
from kdbench.tasks.tokenization import SplitTokenizer, TokenizedSplit
from kdbench.training.evaluation import predict

Built = TypeVar("Built")


@dataclass(frozen=True)
class LoadedModel:
    """A model, with one split as its tokenizer encodes it."""

    model: PreTrainedModel
    metadata: ModelMetadata
    folder: Path
    inputs: TokenizedSplit


@dataclass(frozen=True)
class FinishedRun:
    """A finished run, which loads its model, teacher and dev rows on demand."""

    store: Store
    folder: RunFolder
    result: Result
    device: torch.device
    data_dir: Path | None = None  # in place of the run's own
    table: Path | None = None  # in place of the user's file that held its dev rows

    def require_weights(self) -> None:
        """Raises UserError unless its weights, tokenizer and config are there, as training left them."""
        if not self.folder.model.exists():
            raise self._lost("no longer has its weights")
        if damage := find_damage(self.folder.model, self.result):
            raise self._lost(f"is damaged ({damage})")

    def require_predictions(self) -> None:
        """Raises UserError unless its dev predictions are there, as training left them."""
        path = self.folder.predictions("dev")
        with suppress(OSError, ValueError, pa.ArrowException):
            if not self.folder.has_changed(path, self.result):
                parquet.read_table(path).validate(full=True)  # all that an older run can be checked by
                return
        raise self._lost(f"is damaged (predictions/{path.name} is not as training left it)")

    def _lost(self, what: str) -> UserError:
        command = restore_command(self.store, self.result)
        return UserError(f"run {self.result['id']} {what}. Train it again with: {command}")

    @cached_property
    def data(self) -> DataSpec:
        spec = DataSpec.model_validate(self.result["data"])
        return spec.model_copy(update={"data_dir": self.data_dir or spec.data_dir})

    @property
    def task(self) -> TaskConfig:
        return self.data.task

    @cached_property
    def kind(self) -> TaskKind:
        return kind_of(self.task)

    @cached_property
    def metadata(self) -> ModelMetadata:
        self.require_weights()
        return load_metadata(local_source(self.folder.model, str(self.folder.model)), "RUN")

    @cached_property
    def decoder(self) -> TaskKind:
        """Its kind, with what the model's config says of decoding, such as thresholds."""
        return self.kind.as_saved(self.metadata.config)

    @cached_property
    def feature_model(self) -> FeatureModel:
        return FeatureModel(self._model()).to(self.device).eval()

    def load(self, split: Split) -> LoadedModel:
        """Loads a fresh copy of the model, which is freed with the result, and tokenises `split` for it."""
        return LoadedModel(self._model(), self.metadata, self.folder.model, self.tokenize(split))

    def _model(self) -> PreTrainedModel:
        outputs = tuple(range(len(self.kind.head.output_names)))
        return load_classifier(self.metadata, self.folder.model, self.kind.head, trained_outputs=outputs)

    @property
    def split_tokenizer(self) -> SplitTokenizer:
        return self.kind.tokenizer(self.metadata.tokenizer, self.result["max_length"])

    def tokenize(self, split: Split) -> TokenizedSplit:
        return self.cached(partial(self.split_tokenizer.stored, split, self.metadata.source.version))

    def predict_texts(self, texts: list[list[str]]) -> tuple[Predictions, int]:
        """Returns the predictions for `texts`, and the number of inputs that were cut to `max_length`."""
        inputs = self.split_tokenizer.in_memory(texts)
        predictions = self.decoder.postprocess(texts, inputs, self._logits(inputs))
        return predictions, round(inputs.truncated_share * len(inputs))

    def _logits(self, inputs: TokenizedSplit) -> Array:
        return predict(self.feature_model, inputs, show_progress=False)

    @property
    def teacher_run(self) -> "FinishedRun | None":
        """The finished run that fine-tuned its teacher, if there is one."""
        run = self.result["teacher"]["run"]
        result = self.store.run(run).result() if run else None
        return replace(self, folder=self.store.run(run), result=result) if result else None

    def load_teacher(self, split: Split) -> LoadedModel:
        """Loads the teacher from its fine-tuning run, if that is whole, or else from its checkpoint."""
        record, key, tuned = self.result["teacher"], "teacher.checkpoint", self.teacher_run
        if runs := record.get("runs"):
            raise UserError(
                f"the teacher of run {self.result['id']} is the mean of the runs {', '.join(runs)}."
            )
        if not has_teacher_model(self.result):
            raise UserError(f"the teacher of run {self.result['id']} is a table's columns, and no model.")
        if tuned and not find_damage(tuned.folder.model, tuned.result):
            source = local_source(tuned.folder.model, record["checkpoint"])
        else:
            source = pin(record["folder"] or record["checkpoint"], record["version"], key)
        metadata, folder = load_metadata(source, key), fetch(source, key)
        model = load_classifier(metadata, folder, self.kind.head)
        tokenizer = self.kind.tokenizer(metadata.tokenizer, self.result["max_length"])
        return LoadedModel(
            model, metadata, folder, self.cached(partial(tokenizer.stored, split, source.version))
        )

    def cached(self, build: Callable[[Path], Built]) -> Built:
        """Calls `build` with the store's cache, or a temporary one if the store is full or read-only."""
        try:
            return build(self.store.cache)
        except OSError as error:
            if storage_problem(error) is None:
                raise
        return build(Path(_temporary_cache().name))

    def dev(self) -> Split:
        """Returns the very rows that the run was scored on. Raises UserError if they are gone or changed."""
        split = self._dev_rows()
        if self.task.has_labels("dev"):
            return split
        self.require_predictions()
        return self.kind.labelled_by(
            split, parquet.read_table(self.folder.predictions("dev"), columns=["label"])["label"].to_pylist()
        )

    def _dev_rows(self) -> Split:
        spec, name, file = self.data, self.result["id"], dev_file(self.data)
        remedy = "Name their file with --table FILE" if file else "Name their folder with --data-dir DIR"
        if self.table and not (file and self.table.exists()):
            why = f"there is no file {self.table}" if file else f"run {name} read no file of your own"
            raise UserError(f"--table: {why}. Name the file that holds its dev rows, or leave the flag out.")
        if file:
            file = self.table or (self.data_dir / file.name if self.data_dir else file)
            spec = with_dev_file(spec, file)
        try:
            if file and not file.exists():
                raise UnavailableError(f"there is no file {file}")
            split = self.cached(partial(load_split, spec, "dev"))
        except UnavailableError as error:
            self.require_predictions()
            if kept := cached_dev(self.folder, self.result, self.store.cache):
                return kept
            cause = str(error).split(". ")[0]
            raise UserError(f"the dev rows of run {name} cannot be found: {cause}. {remedy}.") from error
        if split.digest != self.result["split_digests"]["dev"]:
            raise UserError(
                f"the dev rows of {self.task.name} have changed since run {name} was trained. "
                f"{remedy}, as it was then, or train again."
            )
        return split


@cache
def _temporary_cache() -> TemporaryDirectory[str]:
    """Returns a folder that is removed when the process ends."""
    return TemporaryDirectory(prefix="kdbench-")
