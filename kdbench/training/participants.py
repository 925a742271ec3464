"""Loads the models of a run, each with the task in its own tokens."""

from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import PreTrainedModel

from kdbench.console import log
from kdbench.digests import digest_files, digest_values
from kdbench.errors import UserError
from kdbench.models.blueprint import Blueprint, read_blueprint
from kdbench.models.first_token import average_into_first_token
from kdbench.models.loading import load_classifier
from kdbench.models.network import Network
from kdbench.models.sources import ModelSource, fetch, local_source, weight_files
from kdbench.runs.store import Store
from kdbench.tasks.data import TaskData
from kdbench.tasks.encoding import Encoded, encode
from kdbench.tasks.scoring import Array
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
    logits: dict[str, Array]  # of the scored splits


def load_teacher(spec: RunSpec, teacher: TeacherSpec, data: TaskData, device: torch.device) -> Teacher:
    store, source = Store(spec.context.output_dir), teacher.source
    if teacher.run:
        run = store.run(teacher.run)
        if run.result() is None or not weight_files(run.model):
            raise UserError(f"its teacher, run {teacher.run}, has not finished. Run the command again.")
        source = local_source(run.model, source.checkpoint)
    blueprint, folder = read_blueprint(source, "teacher.checkpoint"), fetch(source, "teacher.checkpoint")
    outputs = teacher.outputs or tuple(range(len(data.task.labels or ["score"])))
    classifier = load_classifier(blueprint, folder, data.task.labels, trained_outputs=outputs)
    # A fine-tuned teacher has its checkpoint's tokenizer, whose encodings are already stored.
    model = _equip(classifier, blueprint, teacher.source.version, spec, data, device)
    key = (source.version, outputs, spec.context.hardware.precision)
    logits = {
        name: predict_once(
            model.network, inputs, store.cache / "logits" / f"{digest_values(key, inputs.key)[:32]}.npy"
        )
        for name, inputs in model.splits.items()
        if name in data.scored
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
        logits,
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
        trained_outputs=outputs,
        blocks=spec.model.blocks,
        dropout=spec.training.train.dropout,
    )
    choice = spec.model.first_token
    may_average = choice == "mean" or (choice == "auto" and spec.model.blocks is not None)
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
    splits = {
        name: encode(split, blueprint.tokenizer, tokenizer_key, length, cache)
        for name, split in data.splits.items()
    }
    return Model(
        blueprint, Reader(network, splits["train"], length if spec.padding == "include" else None), splits
    )
