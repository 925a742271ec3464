"""The models of a run, each with the task in its own tokens."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel

from kdbench.console import log
from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.features import ModelShape
from kdbench.models.agreement import check_agreement
from kdbench.models.feature_model import FeatureModel
from kdbench.models.heads import append_sigmoid, approximate_sigmoid
from kdbench.models.integrity import find_damage
from kdbench.models.loading import count_parameters, load_classifier, output_names
from kdbench.models.metadata import ModelMetadata, load_metadata
from kdbench.models.sources import ModelSource, fetch, local_source, weight_files, weights_digest
from kdbench.models.transforms.first_token import average_into_first_token
from kdbench.runs.store import Store
from kdbench.tasks.data import TaskData
from kdbench.tasks.scoring import Array, Predictions, answers_of, first_unlabeled
from kdbench.tasks.tokenization import SplitTokenizer, TokenizedSplit
from kdbench.training.backend.devices import AUTOCAST, reseed
from kdbench.training.backend.matmul import use_onednn_if_faster, uses_onednn
from kdbench.training.evaluation import predict_once
from kdbench.training.head_units import to_standard_units
from kdbench.training.runner import ModelRunner
from kdbench.training.score_scale import in_users_units
from kdbench.training.spec import RunSpec, TeacherSpec
from kdbench.training.teachers.live import LiveTeacher


@dataclass(frozen=True)
class Student:
    metadata: ModelMetadata
    runner: ModelRunner
    splits: dict[str, TokenizedSplit]
    vocabulary: Tensor  # the token ids of the training set

    @property
    def network(self) -> FeatureModel:
        return self.runner.network

    @property
    def shape(self) -> ModelShape:
        return self.network.shape

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())


@dataclass(frozen=True)
class Teacher:
    """Its weights are loaded only if something is not in the cache."""

    metadata: ModelMetadata
    live: LiveTeacher
    origin: ModelSource  # the checkpoint, before any fine-tuning
    folder: Path
    outputs: tuple[int, ...]
    weights_digest: str
    answers: dict[str, Predictions]  # of the scored splits
    unlabeled_logits: Array | None
    marks_spans: bool

    @property
    def shape(self) -> ModelShape:
        return self.metadata.shape()

    @cached_property
    def parameter_count(self) -> int:
        return count_parameters(self.metadata, self.marks_spans)


def load_teacher(spec: RunSpec, teacher: TeacherSpec, data: TaskData, device: torch.device) -> Teacher:
    store, source = Store(spec.context.output_dir), teacher.source
    if teacher.run:
        run = store.run(teacher.run)
        if (result := run.result()) is None or not weight_files(run.model):
            raise UserError(f"its teacher, run {teacher.run}, has not finished. Run the command again.")
        if damage := find_damage(run.model, result, source):
            raise UserError(
                f"its teacher, run {teacher.run}, is damaged ({damage}). The same command trains both again."
            )
        source = local_source(run.model, source.checkpoint)
    metadata, folder = load_metadata(source, "teacher.checkpoint"), fetch(source, "teacher.checkpoint")
    # Not by the student's width, so that what is stored for a teacher is the same whichever run stores it.
    use_onednn_if_faster(device, spec.context.hardware, spec.context.speed, metadata.shape().width)
    task, spans = data.task, data.task.span is not None
    outputs = teacher.outputs or tuple(range(len(output_names(task.labels, spans))))
    # A fine-tuned teacher has its checkpoint's tokenizer, whose encodings are already stored.
    splits = _encode(metadata, teacher.source.version, spec, data)
    arithmetic = "fp32 by oneDNN" if uses_onednn() else spec.context.hardware.precision
    units = [scale.model_dump()] if (scale := spec.score_scale) else []
    train, identity = splits["train"], (source.version, outputs, arithmetic, *units, *(teacher.sigmoid or ()))

    def load() -> FeatureModel:
        model = load_classifier(metadata, folder, task.labels, spans=spans, trained_outputs=outputs)
        if teacher.sigmoid:
            append_sigmoid(model, *teacher.sigmoid)
        if scale:
            to_standard_units(model, scale)
        return _network(model, spec, device)

    live = LiveTeacher(load, train, _padded_length(spec), identity, store.cache)

    def logits(inputs: TokenizedSplit) -> Array:
        path = store.cache / "logits" / f"{digest_values(identity, inputs.key)[:32]}.npy"
        return in_users_units(predict_once(lambda: live.runner.network, inputs, path), scale)

    unlabeled = None
    if (first := first_unlabeled(task, data.train, train)) < len(train):
        unlabeled = logits(replace(train, table=train.table[first:], key=f"{train.key} from {first}"))
    answers = {
        name: answers_of(task, split.values("texts"), splits[name], logits(splits[name]))
        for name, split in data.scored.items()
    }
    if not (teacher.run or spans):  # the launch saw only a sample, and none of a very large teacher
        labels = data.scored["dev"].labels
        check_agreement(source.checkpoint, answers["dev"]["logits"], labels, task.labels, outputs)
    return Teacher(
        metadata, live, teacher.source, folder, outputs, weights_digest(folder), answers, unlabeled, spans
    )


def student_metadata(spec: RunSpec, teacher: Teacher | None) -> ModelMetadata:
    if spec.model.source:
        return load_metadata(spec.model.source, f"{spec.role}.checkpoint")
    assert teacher is not None
    return teacher.metadata


def load_student(spec: RunSpec, teacher: Teacher | None, data: TaskData, device: torch.device) -> Student:
    """The model that the run trains, as it starts."""
    metadata = student_metadata(spec, teacher)
    if source := spec.model.source:
        folder, outputs = fetch(source, f"{spec.role}.checkpoint"), None
    else:
        assert teacher is not None
        folder, outputs, source = teacher.folder, teacher.outputs, teacher.origin
    reseed(device, spec.training.seed, "head")
    classifier = load_classifier(
        metadata,
        folder,
        data.task.labels,
        spans=data.task.span is not None,
        trained_outputs=outputs,
        blocks=spec.model.blocks,
        dropout=spec.training.train.dropout,
    )
    if spec.model.source is None and spec.teacher and spec.teacher.sigmoid:
        approximate_sigmoid(classifier, *spec.teacher.sigmoid)
    choice = spec.model.first_token
    may_average = choice == "mean" or (choice == "auto" and spec.model.blocks and not data.task.span)
    if may_average and average_into_first_token(classifier, metadata, only_if_sink=choice == "auto"):
        why = "student.first_token=mean" if choice == "mean" else "its own is the same for every text"
        log.info(f"  the student's first token starts by attending evenly in the last block: {why}")
    splits = _encode(metadata, source.version, spec, data)
    runner = ModelRunner(_network(classifier, spec, device), splits["train"], _padded_length(spec))
    return Student(metadata.for_saving, runner, splits, splits["train"].vocabulary())


def _encode(
    metadata: ModelMetadata, tokenizer_key: str, spec: RunSpec, data: TaskData
) -> dict[str, TokenizedSplit]:
    encoder = SplitTokenizer(metadata.tokenizer, spec.training.max_length, data.task.span)
    cache = Store(spec.context.output_dir).cache
    return {name: encoder.stored(split, tokenizer_key, cache) for name, split in data.splits.items()}


def _network(model: PreTrainedModel, spec: RunSpec, device: torch.device) -> FeatureModel:
    speed, autocast = spec.context.speed, AUTOCAST[spec.context.hardware.precision]
    return FeatureModel(model, speed.pack, autocast, varlen=speed.attention == "varlen").to(device)


def _padded_length(spec: RunSpec) -> int | None:
    return spec.training.max_length if spec.padding == "include" else None
