"""Builds the model that a run trains: a checkpoint, a head for the task, and then the transforms."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kdbench.features import ModelShape
from kdbench.models.depths import freeze
from kdbench.models.feature_model import FeatureModel
from kdbench.models.loading import load_classifier
from kdbench.models.metadata import ModelMetadata, describe_model, load_metadata
from kdbench.models.sources import fetch
from kdbench.models.transforms.layers import keep_blocks
from kdbench.tasks.tokenization import TokenizedSplit
from kdbench.training.backend.devices import reseed
from kdbench.training.cutting import Cut
from kdbench.training.data.dataset import TrainingData, tokenize_splits
from kdbench.training.head_units import start_in_standard_units
from kdbench.training.runner import ModelRunner, feature_model
from kdbench.training.spec import RunSpec
from kdbench.training.teachers.base import TeacherSource
from kdbench.training.teachers.model import ModelTeacher


@dataclass(frozen=True)
class Student:
    """The model that a run trains, with the task in its own tokens. In a teacher's run, it is the teacher."""

    metadata: ModelMetadata  # of its checkpoint
    runner: ModelRunner
    splits: dict[str, TokenizedSplit]
    vocabulary: Tensor  # the token ids of the training set
    origin: str  # where its weights come from, in words

    @property
    def network(self) -> FeatureModel:
        return self.runner.network

    @property
    def shape(self) -> ModelShape:
        return self.network.shape

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    def describe(self) -> str:
        return describe_model(self.metadata, self.shape, self.parameter_count)


def checkpoint_metadata(spec: RunSpec, teacher: TeacherSource | None) -> ModelMetadata:
    """Returns the metadata of the checkpoint that the student starts from, before any transform."""
    if spec.model.source:
        return load_metadata(spec.model.source, f"{spec.role}.checkpoint")
    return as_model(teacher).metadata


def load_student(
    spec: RunSpec,
    teacher: TeacherSource | None,
    data: TrainingData,
    device: torch.device,
    cut: Cut | None = None,
) -> Student:
    """Returns the student as it is before the first step."""
    metadata, head = checkpoint_metadata(spec, teacher), data.kind.head
    source, dropout = spec.model.source or as_model(teacher).spec.source, spec.training.train.dropout
    reseed(device, spec.training.seed, "head")
    if spec.model.source:
        model = load_classifier(metadata, fetch(source, f"{spec.role}.checkpoint"), head, dropout=dropout)
    else:
        model = as_model(teacher).load_for_student(dropout)
    if cut:  # its config then says which of the kept blocks are local
        keep_blocks(model, cut.blocks)
    for transform in spec.model.transforms(head, cut.weights if cut else None):
        model = transform.apply(model, metadata)
    splits = tokenize_splits(data, metadata.tokenizer, source.version, spec)
    runner = ModelRunner(feature_model(model, spec, device), splits["train"], spec.padded_length)
    freeze(runner.network, spec.training.train.freeze)
    if scale := spec.score_scale:
        scores = data.train.labels[: data.row_counts["train"]]
        start_in_standard_units(runner.network, runner.inputs, scores, scale, spec.model.source is None)
    return Student(
        metadata.for_saving,
        runner,
        splits,
        splits["train"].vocabulary(),
        spec.model.describe(cut.blocks if cut else None),
    )


def as_model(teacher: TeacherSource | None) -> ModelTeacher:
    """Returns the teacher that a student is cut from."""
    assert isinstance(teacher, ModelTeacher), "planning lets a student be cut only from a model"
    return teacher
