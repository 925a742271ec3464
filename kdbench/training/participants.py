"""Loads the models of a run, each with the task in its own tokens."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from transformers import PreTrainedModel

from kdbench.console import log
from kdbench.digests import digest_files, digest_values
from kdbench.errors import UserError
from kdbench.models.blueprint import Blueprint, read_blueprint
from kdbench.models.first_token import average_into_first_token
from kdbench.models.loading import load_classifier, output_names
from kdbench.models.network import Network
from kdbench.models.sources import ModelSource, fetch, local_source, weight_files
from kdbench.runs.store import Store
from kdbench.tasks.data import TaskData
from kdbench.tasks.encoding import Encoded, Encoder
from kdbench.tasks.scoring import Answers, Array, answers_of, first_unlabeled
from kdbench.training.devices import AUTOCAST, reseed
from kdbench.training.evaluation import predict_once
from kdbench.training.reader import Reader
from kdbench.training.spec import RunSpec, TeacherSpec


@dataclass(frozen=True)
class Model:
    blueprint: Blueprint
    reader: Reader
    splits: dict[str, Encoded]

    @property
    def network(self) -> Network:
        return self.reader.network

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())


@dataclass(frozen=True)
class Teacher(Model):
    origin: ModelSource  # the checkpoint, before any fine-tuning
    folder: Path
    outputs: tuple[int, ...]
    weights_digest: str
    identity: tuple[object, ...]  # all that its outputs depend on, given the tokens
    answers: dict[str, Answers]  # of the scored splits
    unlabeled_logits: Array | None


def load_teacher(spec: RunSpec, teacher: TeacherSpec, data: TaskData, device: torch.device) -> Teacher:
    store, source = Store(spec.context.output_dir), teacher.source
    if teacher.run:
        run = store.run(teacher.run)
        if run.result() is None or not weight_files(run.model):
            raise UserError(f"its teacher, run {teacher.run}, has not finished. Run the command again.")
        source = local_source(run.model, source.checkpoint)
    blueprint, folder = read_blueprint(source, "teacher.checkpoint"), fetch(source, "teacher.checkpoint")
    task, spans = data.task, data.task.span is not None
    outputs = teacher.outputs or tuple(range(len(output_names(task.labels, spans))))
    classifier = load_classifier(blueprint, folder, task.labels, spans=spans, trained_outputs=outputs)
    # A fine-tuned teacher has its checkpoint's tokenizer, whose encodings are already stored.
    model = _equip(classifier, blueprint, teacher.source.version, spec, data, device)
    key = (source.version, outputs, spec.context.hardware.precision)

    def logits(inputs: Encoded) -> Array:
        path = store.cache / "logits" / f"{digest_values(key, inputs.key)[:32]}.npy"
        return predict_once(model.network, inputs, path)

    train, unlabeled = model.splits["train"], None
    if (first := first_unlabeled(task, data.train, train)) < len(train):
        unlabeled = logits(replace(train, table=train.table[first:], key=f"{train.key} from {first}"))
    answers = {
        name: answers_of(task, split.values("texts"), model.splits[name], logits(model.splits[name]))
        for name, split in data.scored.items()
    }
    return Teacher(
        blueprint,
        model.reader,
        model.splits,
        teacher.source,
        folder,
        outputs,
        weights_digest(folder),
        key,
        answers,
        unlabeled,
    )


def load_student(spec: RunSpec, teacher: Teacher | None, data: TaskData, device: torch.device) -> Model:
    """The model that the run trains, as it starts."""
    if source := spec.model.source:
        key = f"{spec.role}.checkpoint"
        blueprint, folder, outputs = read_blueprint(source, key), fetch(source, key), None
    else:
        assert teacher is not None
        blueprint, folder, outputs, source = (
            teacher.blueprint,
            teacher.folder,
            teacher.outputs,
            teacher.origin,
        )
    reseed(device, spec.training.seed, "head")
    classifier = load_classifier(
        blueprint,
        folder,
        data.task.labels,
        spans=data.task.span is not None,
        trained_outputs=outputs,
        blocks=spec.model.blocks,
        dropout=spec.training.train.dropout,
    )
    choice = spec.model.first_token
    may_average = choice == "mean" or (choice == "auto" and spec.model.blocks and not data.task.span)
    if may_average and average_into_first_token(classifier, blueprint, only_if_sink=choice == "auto"):
        why = "student.first_token=mean" if choice == "mean" else "its own is the same for every text"
        log.info(f"  the student's first token starts by attending evenly in the last block: {why}")
    return _equip(classifier, blueprint, source.version, spec, data, device)


def weights_digest(folder: Path) -> str:
    return digest_files(weight_files(folder))


def _equip(
    classifier: PreTrainedModel,
    blueprint: Blueprint,
    tokenizer_key: str,
    spec: RunSpec,
    data: TaskData,
    device: torch.device,
) -> Model:
    context, length = spec.context, spec.training.max_length
    network = Network(classifier, context.speed.pack, AUTOCAST[context.hardware.precision]).to(device)
    cache = Store(context.output_dir).cache
    encoder = Encoder(blueprint.tokenizer, length, data.task.span)
    splits = {name: encoder.stored(split, tokenizer_key, cache) for name, split in data.splits.items()}
    return Model(
        blueprint, Reader(network, splits["train"], length if spec.padding == "include" else None), splits
    )
