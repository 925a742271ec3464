"""A run as planned: all that a worker on any machine needs in order to do it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from torch import Tensor

from kdbench.features import HeadSpec
from kdbench.models.sources import ModelSource
from kdbench.models.transforms.base import StudentTransform
from kdbench.models.transforms.first_token import AverageFirstToken
from kdbench.models.transforms.layers import KeepLayers
from kdbench.models.transforms.resize import Resize, Sizes
from kdbench.runs.identity import first_parts, run_id
from kdbench.runs.rungs import Rung, Rungs
from kdbench.runs.store import RunFolder, Store
from kdbench.runs.tracking import TrackingConfig
from kdbench.schema import TARGET, FirstToken, Schema
from kdbench.tasks.config import DataSpec
from kdbench.tasks.table.config import TableFile
from kdbench.terms.catalog import ComponentSpec, TermSpec
from kdbench.terms.plugins import plugin_digest
from kdbench.training.score_scale import ScoreScale
from kdbench.training.settings import (
    AugmentOptions,
    CachePolicy,
    CheckpointPolicy,
    Cluster,
    Hardware,
    LogPolicy,
    Padding,
    Phase,
    Slots,
    Speed,
    TrainingConfig,
)


class CutSpec(Schema):
    """How a student is cut from its teacher where that takes more than dropping given blocks."""

    sizes: Sizes
    fit: bool  # its weights are chosen and refitted on the training texts. If not, they are plain slices


class ModelSpec(Schema):
    """The model that a run trains: a checkpoint, and the settings of the transforms that change it.

    A new field enters the run's id by itself, wherever it is not at its default.
    """

    source: ModelSource | None  # None: start from the teacher's weights
    blocks: tuple[int, ...] | None = None
    first_token: FirstToken = "auto"
    cut: CutSpec | None = None  # with it and without `blocks`, the run measures which to keep
    vocabulary: int | None = None  # the tokens that are left after training
    run: str | None = None  # the run whose model `source` is

    def transforms(
        self, head: HeadSpec, cut_weights: Mapping[str, Tensor] | None = None
    ) -> list[StudentTransform]:
        """Returns the transforms, in the order in which they apply. Planning has no `cut_weights`."""
        transforms: list[StudentTransform] = [KeepLayers(self.blocks)] if self.blocks else []
        if self.cut:
            transforms = [Resize(self.cut.sizes, cut_weights or {})]
        is_copied = not self.cut.fit if self.cut else self.blocks  # a refitted head needs no help
        if self.first_token == "mean" or (self.first_token == "auto" and is_copied and not head.per_token):
            transforms.append(AverageFirstToken(only_if_sink=self.first_token == "auto"))
        return transforms

    def describe(self, kept: tuple[int, ...] | None = None) -> str:
        """Returns where its weights come from, in words. `kept` are the blocks that a cut has kept."""
        blocks = f"blocks {', '.join(map(str, kept))}" if (kept := kept or self.blocks) else "all blocks"
        cut = f", {'fitted' if self.cut.fit else 'sliced'} to {self.cut.sizes}" if self.cut else ""
        start = f"model of run {self.run}" if self.run else "checkpoint"
        return f"{blocks} of the {start if self.source else 'fine-tuned teacher'}{cut}"

    @property
    def form(self) -> list[Any]:
        """What sets the student's size and start apart. For a plain one, that is its blocks alone."""
        return [
            self.blocks,
            *(part for part in (self.cut and self.cut.model_dump(), self.vocabulary) if part),
        ]


class TeacherSpec(Schema):
    """A run's teacher: a checkpoint, and the run that fine-tunes it, if any."""

    source: ModelSource
    run: str | None = None  # the run that fine-tunes `source`. None: it is used as it is
    outputs: tuple[int, ...] | None = None  # of a ready teacher: which output is each class
    sigmoid: tuple[float, float] | None = None  # of a ready teacher: the scores that its sigmoid spans
    others: "tuple[TeacherSpec, ...]" = ()  # further runs, whose logits are averaged with this one's

    @property
    def members(self) -> "list[TeacherSpec]":
        """Each of the models that teach, alone."""
        return [self.model_copy(update={"others": ()}), *self.others]

    def identity(self) -> dict[str, Any]:
        """Returns what stands for the teacher in a run's id."""
        if self.others:
            return {"mean": [member.identity() for member in self.members]}
        if self.run:
            return {"run": self.run}
        sigmoid = {"sigmoid": self.sigmoid} if self.sigmoid else {}
        return {"model": self.source.version, "outputs": self.outputs, **sigmoid}


class UnlabeledSpec(Schema):
    """The rows that only the teacher labels."""

    file: TableFile | None  # None: the training rows that `max_train` leaves out
    digest: str
    rows: int = 0


class AugmentSpec(AugmentOptions):
    """A run's augmentation, with the pinned model and word vectors that propose the words."""

    source: ModelSource
    copies: int
    glove: Path | None
    glove_digest: str | None

    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude={"source", "glove"}) | {"model": self.source.version}


class RunContext(Schema):
    """Where and how a run is carried out and recorded. None of this is part of its id."""

    output_dir: Path
    command: str  # gives this run by itself
    config: dict[str, Any]  # resolved, as stored in config.yaml
    label: str  # what sets it apart within its sweep
    group: str = ""  # the sweep, in W&B
    contest: str = ""  # its stage and case, within which `keep=best` compares
    stage: str = ""
    is_trial: bool = False  # a point of a search
    settings: dict[str, Any] = Field(default_factory=dict)  # its values on the sweep's axes
    replaces: str | None = None  # the `finished` time of a result to redo, or when a paused run began
    rung: Rung | None = None  # where to pause. None: it trains to its end
    import_paths: tuple[str, ...] = ()
    hardware: Hardware = Hardware()
    slots: Slots = Slots()
    cluster: Cluster = Cluster()
    keep: Literal["all", "best", "none"] = "all"
    speed: Speed = Speed()
    cache: CachePolicy = CachePolicy()
    prepare_only: bool = False  # the job makes what this run shares with others, and trains nothing
    checkpoint: CheckpointPolicy = CheckpointPolicy()
    log: LogPolicy = LogPolicy()
    wandb: TrackingConfig = TrackingConfig()


class RunSpec(Schema):
    """One run as planned. All but `context` describes what it trains."""

    role: Literal["teacher", "student"]
    method: str
    terms: dict[str, TermSpec]
    step: ComponentSpec | None = None  # None: the plain one
    phases: dict[str, Phase] = Field(default_factory=dict)  # those before the main one, in order
    training: TrainingConfig
    padding: Padding = "mask"
    data: DataSpec
    data_digest: str
    unlabeled: UnlabeledSpec | None = None
    augmentation: AugmentSpec | None = None
    score_scale: ScoreScale | None = None  # None: the labels are trained on as they are
    model: ModelSpec
    teacher: TeacherSpec | None = None
    has_table_teacher: bool = False  # columns of its rows teach, and no model
    movable: tuple[str, ...] = ()  # the targets of the user's plugins whose modules the id leaves out
    context: RunContext

    @cached_property
    def id(self) -> str:
        return self._id_with(self.training.identity())

    @cached_property
    def seedless_id(self) -> str:
        """An id that is shared by the runs that differ in nothing but their seed."""
        return self._id_with({key: value for key, value in self.training.identity().items() if key != "seed"})

    def _id_with(self, training: dict[str, Any]) -> str:
        """Returns the id of this run with those training settings.

        A key added here must be left out at the value that gives the old behaviour.
        """
        task = self.data.task
        optional = {
            "step": self.step and self.step.identity(),
            "phases": [
                (name, phase.model_dump(exclude_defaults=True)) for name, phase in self.phases.items()
            ],
            "span": task.span and task.span.model_dump(exclude_defaults=True),
            "unlabeled": self.unlabeled and self.unlabeled.digest,
            "augmentation": self.augmentation and self.augmentation.identity(),
            "score_scale": self.score_scale and self.score_scale.model_dump(),
            **task.later_identity,
            "table_teacher": self.has_table_teacher,
            **self.model.model_dump(exclude={"source", "blocks"}, exclude_defaults=True),
        }
        return run_id(
            {
                "role": self.role,
                "method": self.method,
                "terms": {name: self._without_modules(term.identity()) for name, term in self.terms.items()},
                "training": self._without_modules(training),
                "padding": self.padding,
                "precision": self.context.hardware.precision,
                "task": {"name": task.name, "labels": task.labels, "metrics": task.metrics},
                "data": self.data_digest,
                "model": self.model.source.version if self.model.source else "teacher",
                "blocks": self.model.blocks,
                "teacher": self.teacher.identity() if self.teacher else None,
            }
            | {key: value for key, value in optional.items() if value}
        )

    def _without_modules(self, settings: Any) -> Any:
        """Returns the settings with `*.name` for each movable target, which no built-in name can equal."""
        if isinstance(settings, dict):
            return {key: self._without_modules(value) for key, value in settings.items()}
        if isinstance(settings, str) and settings in self.movable:
            return f"*.{settings.replace(':', '.').rpartition('.')[2]}"
        return settings

    @property
    def is_taught(self) -> bool:
        return self.teacher is not None or self.has_table_teacher

    @property
    def padded_length(self) -> int | None:
        """The length of every batch under `padding=include`; else None."""
        return self.training.max_length if self.padding == "include" else None

    @property
    def sources(self) -> list[ModelSource]:
        """Every checkpoint that the run reads."""
        others = (spec.source for spec in (self.teacher, self.augmentation) if spec)
        return [source for source in (self.model.source, *others) if source]

    @property
    def term_sources(self) -> dict[str, str]:
        """The digest of the code of each term, of a step that is not the plain one, and of users' plugins."""
        sources = {name: component.source_digest() for name, component in self._components.items()}
        plugins = self.plugin_targets.items()
        return sources | {key: digest for key, target in plugins if (digest := plugin_digest(target))}

    @property
    def plugin_targets(self) -> dict[str, str]:
        """The target of each plugin, by its section's key."""
        targets = {f"train.{key}": target for key, target in self.training.train.targets().items()}
        for name, term in self.terms.items():
            if term.weight_schedule:
                targets[f"terms.{name}.weight_schedule"] = term.weight_schedule[TARGET]
        return targets

    @property
    def accepted_term_sources(self) -> list[dict[str, str]]:
        """`term_sources`, and then the forms in which the first release may have recorded the same code."""
        sources = self.term_sources
        earlier = {name: component.first_release_digest() for name, component in self._components.items()}
        return [sources, first_parts(sources), sources | earlier]

    @property
    def _components(self) -> dict[str, ComponentSpec]:
        return {**self.terms, **({"step": self.step} if self.step else {})}

    @property
    def keep_group(self) -> str | None:
        """The group within which `keep=best` keeps one student; else None.

        It names the runs of its stage and case with the same task, method and models.
        """
        if self.role == "teacher" or self.context.keep != "best":
            return None
        models = (self.teacher and self.teacher.identity(), self.model.source and self.model.source.version)
        return run_id(
            {
                "sweep": [self.context.group, self.context.contest],
                "of": [self.data_digest, self.method, models, *self.model.form],
            }
        )

    @property
    def folder(self) -> RunFolder:
        return Store(self.context.output_dir).run(self.id)

    def rungs(self) -> Rungs | None:
        """Returns a search's record of this run, unless it is redone or its terms or teacher changed."""
        record = Rungs.read(self.folder)
        if not record or record.begun == self.context.replaces or record.term_sources != self.term_sources:
            return None
        now = self.teacher_weights() if record.teacher_weights else {}
        return (
            record
            if all(now.get(run, then) == then for run, then in record.teacher_weights.items())
            else None
        )

    def teacher_weights(self) -> dict[str, str]:
        """Returns the digest of the weights of each finished run that teaches this one."""
        store, members = Store(self.context.output_dir), self.teacher.members if self.teacher else []
        results = {member.run: store.run(member.run).result() for member in members if member.run}
        return {run: result["weights_digest"] for run, result in results.items() if result}

    def is_done(self) -> bool:
        """Whether the store has a result for this run, or its loss at its rung, that is not to be redone."""
        if (result := self.folder.result()) is not None:
            return bool(result["finished"] != self.context.replaces)
        rung = self.context.rung
        return rung is not None and (record := self.rungs()) is not None and rung.share in record.losses

    def headline(self) -> dict[str, Any]:
        """Returns what both result.json and failure.json start with."""
        return {
            "id": self.id,
            "role": self.role,
            "method": self.method,
            "task": self.data.task.name,
            "seed": self.training.seed,
            "command": self.context.command,
        }

    def with_context(self, **changes: Any) -> "RunSpec":
        """Returns the same run in a changed context."""
        return self.model_copy(update={"context": self.context.model_copy(update=changes)})
