"""A finished run, opened for use."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from transformers import PreTrainedModel

from kdbench.errors import UserError
from kdbench.models.blueprint import Blueprint, read_blueprint
from kdbench.models.loading import load_classifier, output_names
from kdbench.models.network import Network
from kdbench.models.sources import fetch, local_source, pin, weight_files
from kdbench.runs.store import Result, RunFolder, Store
from kdbench.tasks.config import DataSpec, TaskConfig
from kdbench.tasks.data import load_split
from kdbench.tasks.encoding import Encoded, Encoder
from kdbench.tasks.scoring import Answers, answers_of
from kdbench.tasks.split import Split
from kdbench.training.evaluation import predict


@dataclass(frozen=True)
class Loaded:
    """A model, with one split as its tokenizer encodes it."""

    model: PreTrainedModel
    blueprint: Blueprint
    folder: Path
    inputs: Encoded


@dataclass(frozen=True)
class Finished:
    store: Store
    folder: RunFolder
    result: Result
    device: torch.device
    data_dir: Path | None = None  # in place of the run's own

    def require_weights(self) -> None:
        if not weight_files(self.folder.model):
            raise UserError(
                f"run {self.result['id']} no longer has its weights. Train it again with: "
                f"{self.result['command']} {'teacher.' * (self.result['role'] == 'teacher')}force=true"
            )

    @cached_property
    def data(self) -> DataSpec:
        spec = DataSpec.model_validate(self.result["data"])
        return spec.model_copy(update={"data_dir": self.data_dir or spec.data_dir})

    @property
    def task(self) -> TaskConfig:
        return self.data.task

    @cached_property
    def blueprint(self) -> Blueprint:
        self.require_weights()
        return read_blueprint(local_source(self.folder.model, str(self.folder.model)), "RUN")

    @cached_property
    def network(self) -> Network:
        return Network(self._model()).to(self.device).eval()

    def load(self, split: Split) -> Loaded:
        """A copy of its own, which is let go with the result."""
        return Loaded(self._model(), self.blueprint, self.folder.model, self.encoded(split))

    def _model(self) -> PreTrainedModel:
        classes, spans = self.task.labels, self.task.span is not None
        outputs = tuple(range(len(output_names(classes, spans))))
        return load_classifier(
            self.blueprint, self.folder.model, classes, spans=spans, trained_outputs=outputs
        )

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.blueprint.tokenizer, self.result["max_length"], self.task.span)

    def encoded(self, split: Split) -> Encoded:
        return self.encoder.stored(split, self.blueprint.source.version, self.store.cache)

    def answer(self, texts: list[list[str]]) -> tuple[Answers, int]:
        """With the number of inputs that were cut to `max_length`."""
        inputs = self.encoder.in_memory(texts)
        logits = predict(self.network, inputs, show_progress=False)
        return answers_of(self.task, texts, inputs, logits), round(inputs.truncated_share * len(inputs))

    def load_teacher(self, split: Split) -> Loaded:
        """From the run that fine-tuned it, or else from its checkpoint."""
        record, key = self.result["teacher"], "teacher.checkpoint"
        tuned = self.store.run(record["run"]).model if record["run"] else None
        if tuned and weight_files(tuned):
            source = local_source(tuned, record["checkpoint"])
        else:
            source = pin(record["folder"] or record["checkpoint"], record["version"], key)
        blueprint, folder = read_blueprint(source, key), fetch(source, key)
        model = load_classifier(blueprint, folder, self.task.labels, spans=self.task.span is not None)
        encoder = Encoder(blueprint.tokenizer, self.result["max_length"], self.task.span)
        return Loaded(model, blueprint, folder, encoder.stored(split, source.version, self.store.cache))

    def dev(self) -> Split:
        """The very rows that the run was scored on."""
        split = load_split(self.data, "dev", self.store.cache)
        if split.digest != self.result["split_digests"]["dev"]:
            raise UserError(
                f"the dev rows of {self.task.name} have changed since run {self.result['id']} was trained. "
                "Restore the files, or train again."
            )
        return split
