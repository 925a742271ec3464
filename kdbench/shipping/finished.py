"""A finished run, opened for use."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from kdbench.errors import UserError
from kdbench.models.blueprint import Blueprint, read_blueprint
from kdbench.models.loading import load_classifier, output_names
from kdbench.models.network import Network
from kdbench.models.sources import local_source, weight_files
from kdbench.runs.store import Result, RunFolder, Store
from kdbench.tasks.config import DataSpec, TaskConfig
from kdbench.tasks.data import load_split
from kdbench.tasks.encoding import Encoder
from kdbench.tasks.scoring import Answers, answers_of
from kdbench.tasks.split import Split
from kdbench.training.evaluation import predict


@dataclass(frozen=True)
class Finished:
    store: Store
    folder: RunFolder
    result: Result
    device: torch.device
    data_dir: Path | None = None  # in place of the run's own

    def __post_init__(self) -> None:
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
        return read_blueprint(local_source(self.folder.model, str(self.folder.model)), "RUN")

    @cached_property
    def network(self) -> Network:
        classes, spans = self.task.labels, self.task.span is not None
        outputs = tuple(range(len(output_names(classes, spans))))
        model = load_classifier(
            self.blueprint, self.folder.model, classes, spans=spans, trained_outputs=outputs
        )
        return Network(model).to(self.device).eval()

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.blueprint.tokenizer, self.result["max_length"], self.task.span)

    def answer(self, texts: list[list[str]]) -> tuple[Answers, int]:
        """With the number of inputs that were cut to `max_length`."""
        inputs = self.encoder.in_memory(texts)
        logits = predict(self.network, inputs, show_progress=False)
        return answers_of(self.task, texts, inputs, logits), round(inputs.truncated_share * len(inputs))

    def dev(self) -> Split:
        """The very rows that the run was scored on."""
        split = load_split(self.data, "dev", self.store.cache)
        if split.digest != self.result["split_digests"]["dev"]:
            raise UserError(
                f"the dev rows of {self.task.name} have changed since run {self.result['id']} was trained. "
                "Restore the files, or train again."
            )
        return split
