"""A teacher that is a model: one that a run has fine-tuned, or a ready checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.features import Batch, ModelShape
from kdbench.models.families import was_read_at_first_token
from kdbench.models.feature_model import FeatureModel
from kdbench.models.heads import append_sigmoid, approximate_sigmoid
from kdbench.models.integrity import find_damage
from kdbench.models.loading import count_parameters, load_classifier
from kdbench.models.metadata import ModelMetadata, describe_model, load_metadata
from kdbench.models.sources import ModelSource, fetch, local_source, weight_files, weights_digest
from kdbench.runs.store import Store
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.base import Predictions
from kdbench.tasks.kinds.teachers.base import CheckedTeacher
from kdbench.tasks.metrics import Array
from kdbench.tasks.tokenization import TokenizedSplit
from kdbench.terms.base import Term
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.backend.matmul import reset_matmul_precision, use_onednn_if_faster, uses_onednn
from kdbench.training.data.dataset import tokenize_splits
from kdbench.training.distributed.group import ALONE, Group
from kdbench.training.distributed.share import WHOLE, Share
from kdbench.training.evaluation import predict_once
from kdbench.training.head_units import to_standard_units
from kdbench.training.runner import feature_model
from kdbench.training.score_scale import ScoreScale, in_users_units
from kdbench.training.spec import RunSpec, TeacherSpec
from kdbench.training.teachers.cache.layout import NotCacheableError
from kdbench.training.teachers.cache.source import CachedTeacher
from kdbench.training.teachers.live import LiveTeacher, TeacherView

_DISK_PER_PARAMETER = 40  # bytes: three checkpoints with Adam's moments, and the model
_ROWS_PER_READ = 64  # few, since the teacher runs live on them if its cache fails


@dataclass
class ModelTeacher:
    """Serves summaries from the teacher cache, or else live. Its weights load only on a cache miss."""

    run: RunSpec  # the student's
    spec: TeacherSpec
    data: TaskData
    device: torch.device
    metadata: ModelMetadata
    folder: Path  # holds its weights
    outputs: tuple[int, ...]  # which of its head's outputs is each of the task's
    live: LiveTeacher
    predictions: dict[str, Predictions]
    digest: str
    splits: dict[str, TokenizedSplit]
    unlabeled_logits: Array | None = None  # set by `open`
    why_live: str | None = None  # set before `open`, by a run that must not use the cache
    cached: CachedTeacher | None = None

    @property
    def shape(self) -> ModelShape:
        return self.metadata.shape

    @property
    def lengths(self) -> Array:
        return self.live.inputs.lengths

    @property
    def is_cached(self) -> bool:
        return self.cached is not None

    @cached_property
    def parameter_count(self) -> int:
        return count_parameters(self.metadata, self.data.kind.head)

    def split_logits(self, name: str) -> Array:
        """Returns its logits for a split that is not trained on, in the user's units."""
        return _stored_logits(self.live, self.splits[name], self.run.score_scale)

    def view(self, term: WeightedTerm) -> TeacherView:
        return TeacherView(self.live, term)

    def load_for_student(self, dropout: float | None = None) -> PreTrainedModel:
        """Loads a copy for a student to start from, with a head that transformers can save."""
        head = self.data.kind.head
        model = load_classifier(
            self.metadata, self.folder, head, trained_outputs=self.outputs, dropout=dropout
        )
        if self.spec.sigmoid:
            approximate_sigmoid(model, *self.spec.sigmoid)
        return model

    def open(self, terms: Sequence[WeightedTerm], student_parameters: int) -> str | None:
        note = self._open_cache(terms, student_parameters) if terms else None
        self.unlabeled_logits = self._label_unlabeled(terms)
        if self.cached or not terms:
            self.live.unload()
        return note

    def _label_unlabeled(self, terms: Sequence[WeightedTerm]) -> Array | None:
        """Returns the logits of the training inputs that have no label. The cache spares a second pass."""
        train, kind = self.live.inputs, self.data.kind
        if (first := kind.first_unlabeled(self.data.train, train)) == len(train):
            return None
        on_logits = [
            term for term in terms if type(term.module).summarize is Term.summarize and not term.needs.layers
        ]
        if not (self.cached and on_logits):
            rest = replace(train, table=train.table[first:], key=f"{train.key} from {first}")
            return _stored_logits(self.live, rest, self.run.score_scale)
        logits, lengths = [], train.lengths
        for rows in torch.arange(first, len(train)).split(_ROWS_PER_READ):
            read = self.cached.summaries(on_logits[:1], Batch(rows, labels=torch.empty(0)))
            logits.append(kind.unpadded(read[on_logits[0].name].cpu(), lengths[rows.numpy()]))
        return in_users_units(torch.cat(logits).numpy(), self.run.score_scale)

    def _open_cache(self, terms: Sequence[WeightedTerm], student_parameters: int) -> str:
        cached = CachedTeacher(
            self.live,
            self.shape,
            self.data.kind.head,
            self.device,
            budget=self.run.context.cache.budget_gb * 1e9,
            reserve=_DISK_PER_PARAMETER * student_parameters,
            about={"teacher": self.spec.run or self.spec.source.checkpoint, "task": self.data.task.name},
        )
        try:
            if self.why_live:
                raise NotCacheableError(self.why_live)
            note = cached.open(terms)
        except NotCacheableError as cause:
            cached.close()
            return f"the teacher runs live: {cause}"
        self.cached = cached
        return note

    def summaries(self, terms: Sequence[WeightedTerm], batch: Batch, share: Share = WHOLE) -> dict[str, Any]:
        return (self.cached or self.live).summaries(terms, batch, share)

    def prefetch(
        self, terms: Sequence[WeightedTerm], batches: Sequence[Tensor], shares: Sequence[Share] = ()
    ) -> None:
        if self.cached:
            self.cached.prefetch(terms, batches, shares)

    def close(self) -> None:
        if self.cached:
            self.cached.close()

    def describe(self) -> str:
        return describe_model(self.metadata, self.shape, self.parameter_count)

    def record(self) -> dict[str, Any]:
        source = self.spec.source
        return {
            "checkpoint": source.checkpoint,
            "version": source.version,
            "folder": None if source.on_hub else str(source.folder),
            "run": self.spec.run,
            "layers": self.shape.layers,
            "parameters": self.parameter_count,
            "weights_digest": self.digest,
        }


def load_model_teacher(
    run: RunSpec, spec: TeacherSpec, data: TaskData, device: torch.device, group: Group = ALONE
) -> ModelTeacher:
    """Finds the teacher of the student's `run`, and its predictions, which are stored for later runs."""
    store, kind, scale = Store(run.context.output_dir), data.kind, run.score_scale
    source = _fine_tuned(spec.source, spec.run, store) if spec.run else spec.source
    metadata, folder = load_metadata(source, "teacher.checkpoint"), fetch(source, "teacher.checkpoint")
    # Not by the student's width, so that what is stored for a teacher is the same whichever run stores it.
    reset_matmul_precision(device, run.context.hardware)  # another member of an ensemble may have set it
    use_onednn_if_faster(device, run.context.hardware, run.context.speed, metadata.shape.width)
    outputs = spec.outputs or tuple(range(len(kind.head.output_names)))
    # A fine-tuned teacher has its checkpoint's tokenizer, whose tokens are already stored.
    splits = tokenize_splits(data, metadata.tokenizer, spec.source.version, run)
    arithmetic = "fp32 by oneDNN" if uses_onednn() else run.context.hardware.precision
    units: list[object] = [scale.model_dump()] if scale else []
    if was_read_at_first_token(metadata.config):
        units.append("last token")  # an older cache of these decoders has the first as the sentence's
    train, identity = splits["train"], (source.version, outputs, arithmetic, *units, *(spec.sigmoid or ()))

    def load() -> FeatureModel:
        model = load_classifier(metadata, folder, kind.head, trained_outputs=outputs)
        if spec.sigmoid:
            append_sigmoid(model, *spec.sigmoid)
        if scale:
            to_standard_units(model, scale)
        return feature_model(model, run, device)

    live = LiveTeacher(load, train, run.padded_length, identity, store.cache, group)

    kind = data.kind_for(lambda name: _stored_logits(live, splits[name], scale))
    predictions = {
        name: kind.postprocess(split.values("texts"), splits[name], _stored_logits(live, splits[name], scale))
        for name, split in data.scored.items()
    }
    if not spec.run:  # the launch saw a sample, and none of a very large teacher
        check = kind.teacher_check(CheckedTeacher(source.checkpoint, outputs, metadata.outputs))
        check.require_plausible(data.scored["dev"], predictions["dev"])
    digest = weights_digest(folder)
    return ModelTeacher(run, spec, data, device, metadata, folder, outputs, live, predictions, digest, splits)


def _stored_logits(live: LiveTeacher, inputs: TokenizedSplit, scale: ScoreScale | None) -> Array:
    path = live.cache / "logits" / f"{digest_values(live.identity, inputs.key)[:32]}.npy"
    return in_users_units(predict_once(lambda: live.runner.network, inputs, path, live.group), scale)


def _fine_tuned(checkpoint: ModelSource, run_id: str, store: Store) -> ModelSource:
    """Returns the model that a teacher's run has stored, if that is whole."""
    run = store.run(run_id)
    if (result := run.result()) is None or not weight_files(run.model):
        raise UserError(f"its teacher, run {run_id}, has not finished. Run the command again.")
    if damage := find_damage(run.model, result, checkpoint):
        raise UserError(
            f"its teacher, run {run_id}, is damaged ({damage}). The same command trains both again."
        )
    return local_source(run.model, checkpoint.checkpoint)
