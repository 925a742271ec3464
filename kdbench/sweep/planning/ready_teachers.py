"""How a ready teacher is read, and whether that holds on a sample of the task before any student learns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from kdbench.features import HeadSpec
from kdbench.models.feature_model import FeatureModel
from kdbench.models.fresh_heads import head_biases, shows_training
from kdbench.models.heads import (
    append_sigmoid,
    has_sigmoid,
    list_order,
    output_layer,
    output_order,
    require_saved_with,
    untrained_head,
)
from kdbench.models.loading import count_parameters, load_classifier
from kdbench.models.metadata import ModelMetadata, load_metadata
from kdbench.models.sources import ModelSource
from kdbench.runs.store import RunFolder
from kdbench.sweep.planning.inputs import PlannedData
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.base import Predictions, TaskKind
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.tasks.kinds.teachers.base import ROWS_PER_ROUND, CheckedTeacher, Sample, TeacherCheck
from kdbench.tasks.metrics import Array
from kdbench.tasks.split import Split, joined
from kdbench.training.evaluation import predict
from kdbench.training.score_scale import ScoreScale
from kdbench.training.spec import TeacherSpec

# This may run on a login node. A good teacher is let go after one round, and none gets more than these.
_MOST_ROWS, _MOST_FLOPS = 256, 4e12
_QUESTIONS = 4

_checked: dict[tuple[object, ...], list[str]] = {}


@dataclass(frozen=True)
class _SavedHead:
    """A ready teacher's head. It implements `ReadyHead`."""

    metadata: ModelMetadata
    given: tuple[str, ...] | None  # teacher.labels

    @property
    def checkpoint(self) -> str:
        return self.metadata.source.checkpoint

    @property
    def outputs(self) -> int:
        return self.metadata.outputs

    @property
    def problem_type(self) -> str | None:
        return self.metadata.config.problem_type

    @property
    def has_sigmoid(self) -> bool:
        return has_sigmoid(self.metadata.config)

    def choice_order(self, classes: tuple[str, ...] | None) -> tuple[int, ...]:
        return output_order(self.metadata, classes, self.given)

    def list_order(self, head: HeadSpec) -> tuple[int, ...]:
        return list_order(self.metadata, head, self.given)


def plan_ready_teacher(
    metadata: ModelMetadata, data: PlannedData, given: tuple[str, ...] | None, notes: list[str]
) -> TeacherSpec:
    """Returns the spec of a teacher that is used as it is, with how its outputs map to the task's labels.

    `given` is `teacher.labels`. A reading that the user might not expect is added to `notes`.
    """
    kind = kind_of(data.spec.task)
    require_saved_with(metadata, kind.head)
    reading = kind.teacher_reading(_SavedHead(metadata, given), data.rows.train if data.rows else None)
    notes += reading.notes
    return TeacherSpec(source=metadata.source, outputs=reading.outputs, sigmoid=reading.sigmoid)


def stored_scale(source: ModelSource) -> ScoreScale | None:
    """Returns the scale of the scores that a model was trained on, if it is a run's."""
    result = RunFolder(source.folder.parent).result() if source.folder.name == "model" else None
    return ScoreScale.model_validate(result["score_scale"]) if result and "score_scale" in result else None


def check_ready_teacher(teacher: TeacherSpec, task: TaskConfig, data: TaskData, max_length: int) -> list[str]:
    """Refuses a head that is fresh, or that is clearly read the wrong way. Returns warnings."""
    if (key := (teacher, task.labels, data.digest, max_length)) not in _checked:
        with torch.random.fork_rng([]), torch.no_grad():
            _checked[key] = list(_check(teacher, task, data, max_length))
    return _checked[key]


def _check(teacher: TeacherSpec, task: TaskConfig, data: TaskData, max_length: int) -> Iterator[str]:
    source = teacher.source
    metadata = load_metadata(source, "teacher.checkpoint")
    assert teacher.outputs is not None
    model = load_classifier(metadata, source.folder, data.kind.head, trained_outputs=teacher.outputs)
    layer = output_layer(model)
    if teacher.sigmoid:
        append_sigmoid(model, *teacher.sigmoid)
    kind, rows, saved_outputs = kind_of(task), _readable_rows(task, data), metadata.outputs
    check = kind.teacher_check(CheckedTeacher(source.checkpoint, teacher.outputs, saved_outputs))
    network, sample, is_trained = FeatureModel(model).eval(), Sample(), False
    chosen = check.row_order(rows.labels)[:_MOST_ROWS]
    for _ in _read(network, layer, metadata, kind, rows, chosen, max_length, sample):
        is_trained = is_trained or _shows_training(model, layer, check, sample)
        if is_trained and check.is_settled(sample):
            break
    if not is_trained:
        yield _doubt_training(model, source.checkpoint, check, sample)
    yield from check.judge(sample, _predict(network, metadata, kind, rows, chosen, max_length))


def _readable_rows(task: TaskConfig, data: TaskData) -> Split:
    """Returns the rows that a check may read. A test split is never among them."""
    return joined(data.scored["dev"], data.train) if task.has_labels("train") else data.scored["dev"]


def _token_budget(metadata: ModelMetadata, head: HeadSpec) -> float:
    return _MOST_FLOPS / (2 * count_parameters(metadata, head, embeddings=False))


def _rounds(chosen: Array) -> list[Array]:
    return np.split(chosen, range(ROWS_PER_ROUND, len(chosen), ROWS_PER_ROUND))


def _predict(
    network: FeatureModel,
    metadata: ModelMetadata,
    kind: TaskKind,
    rows: Split,
    chosen: Array,
    max_length: int,
) -> Iterator[tuple[Split, Predictions]]:
    """Yields rounds of the chosen rows with the teacher's predictions, as far as the budget goes."""
    tokenizer, tokens_left = (
        kind.tokenizer(metadata.tokenizer, max_length),
        _token_budget(metadata, kind.head),
    )
    for batch in _rounds(chosen):
        part = Split(rows.table.take(batch), batch)
        inputs = tokenizer.in_memory(texts := kind.texts(part))
        yield part, kind.postprocess(texts, inputs, predict(network, inputs, show_progress=False))
        if (tokens_left := tokens_left - int(inputs.lengths.sum())) <= 0:
            return


def _read(
    model: FeatureModel,
    layer: nn.Linear,
    metadata: ModelMetadata,
    kind: TaskKind,
    rows: Split,
    chosen: Array,
    max_length: int,
    sample: Sample,
) -> Iterator[None]:
    """Adds a round of the chosen rows to the sample at each turn."""
    per_token = kind.head.per_token
    tokenizer, tokens_left = (
        kind.tokenizer(metadata.tokenizer, max_length),
        _token_budget(metadata, kind.head),
    )
    entering: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0])):
        for batch in _rounds(chosen[:_QUESTIONS] if per_token else chosen):
            inputs = tokenizer.in_memory([rows.table["texts"][int(row)].as_py() for row in batch])
            tokens = inputs.tokens(torch.arange(min(len(inputs), ROWS_PER_ROUND)))
            sample.rounds.append(model(tokens).logits)
            sample.labels += rows.labels[batch].tolist()
            read = entering.pop()
            if read.ndim == 3:  # every token, of which a decoder's head keeps the last
                last = torch.arange(len(read)), tokens.attention_mask.sum(1) - 1
                read = read[tokens.attention_mask] if per_token else read[last]
            sample.read.append(read)
            yield
            if (tokens_left := tokens_left - int(tokens.attention_mask.sum())) <= 0:
                return


def _shows_training(model: PreTrainedModel, layer: nn.Linear, check: TeacherCheck, sample: Sample) -> bool:
    weight = layer.weight
    if (
        len(weight) > check.teacher.saved_outputs
    ):  # `split_logit` has made two halves of one and the same draw
        weight = 2 * weight[1:]
    return shows_training(model, layer, weight, torch.cat(sample.read), check.targets(sample))


def _doubt_training(model: PreTrainedModel, name: str, check: TeacherCheck, sample: Sample) -> str:
    """Refuses a head that looks untrained, or returns a warning.

    A head without a bias leaves fewer signs, so it is refused only if it is also no use.
    """
    evidence = "its weights look like a fresh random draw"
    if head_biases(model):
        raise untrained_head(name, f"its biases are as they start, and {evidence}")
    if check.is_useless(sample):
        raise untrained_head(name, f"{evidence}, and it does not beat chance")
    return f"teacher.checkpoint: the head of {name} may never have been trained: {evidence}."
