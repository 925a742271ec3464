"""Typed settings of the loop. Ids leave out values at these defaults, so a default must never change."""

import re
from math import ceil
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field

from kdbench.schema import (
    TARGET,
    Count,
    Integer,
    Name,
    NamedPlugin,
    NonNegative,
    Plugin,
    Positive,
    Schema,
    Share,
    Word,
)

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
Padding = Literal["mask", "include"]
Schedule = Literal["linear", "cosine", "constant"]
OWN_SCHEDULES = get_args(Schedule)  # worked out without a scheduler
FOLLOWS_SCORES = "_follows_scores_"  # planning's mark on a schedule or a callback that reads the scorings


class TrainOptions(Schema):
    """The keys under `train`."""

    schedule: NamedPlugin = "linear"
    warmup: Share = 0  # of all steps
    weight_decay: NonNegative = 0
    clip: Positive | None = 1
    accumulation: Count = 1  # batches a step
    max_steps: Count | None = None
    dropout: Annotated[Share, Field(lt=1)] | None = None  # None keeps the model's own
    # `embeddings`: the tables of tokens, positions and types. `encoder`: all but the head. 1: a block
    freeze: tuple[Literal["embeddings", "encoder", "head"] | Count, ...] = ()
    score_steps: Count | None = None  # between scorings. None: after each epoch
    patience: Count | None = None  # scorings in a row without a new best, after which the run stops
    optimizer: Plugin | None = None  # None: fused AdamW
    layer_decay: Annotated[Positive, Field(le=1)] = 1  # of the rate, from each layer to the one below
    gradient_checkpointing: bool = False
    metrics: dict[Word, Plugin | None] = Field(default_factory=dict)  # None leaves one out
    primary_metric: Name | None = None  # None: the task's first
    callbacks: dict[Word, Plugin | None] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())  # pydantic's own cannot hash a dict

    @property
    def steered(self) -> list[str]:
        """Those of `rate` and `callbacks` that follow the scores during training."""
        sections: dict[str, list[Any]] = {"rate": [self.schedule], "callbacks": [*self.callbacks.values()]}
        return [
            name
            for name, plugins in sections.items()
            if any(isinstance(plugin, dict) and FOLLOWS_SCORES in plugin for plugin in plugins)
        ]

    def targets(self) -> dict[str, str]:
        """Returns the `_target_` of each section that has one, by the section's key."""
        sections = {"optimizer": self.optimizer, "schedule": self.schedule}
        for key in ("metrics", "callbacks"):
            sections |= {f"{key}.{name}": plugin for name, plugin in getattr(self, key).items()}
        return {key: own if isinstance(own, str) else own[TARGET] for key, own in sections.items() if own}


class TrainingConfig(Schema):
    """How one model is trained: the student at the top level of the config, the teacher under `teacher`."""

    seed: Annotated[Integer, Field(ge=0)]
    lr: Positive
    epochs: Count
    batch_size: Count
    max_length: Annotated[Integer, Field(ge=8)]
    select: Literal["last", "best"]
    train: TrainOptions = TrainOptions()

    @property
    def acts_on_scores(self) -> bool:
        """Whether the scores during training bear on the weights that it ends with."""
        return self.select == "best" or self.train.patience is not None or bool(self.train.steered)

    def identity(self) -> dict[str, Any]:
        """Returns what stands for these settings in a run's id."""
        if self.acts_on_scores or not self.train.score_steps:
            return self.model_dump(exclude_defaults=True)
        train = self.train.model_copy(update={"score_steps": None})
        return self.model_copy(update={"train": train}).identity()

    def steps_per_epoch(self, rows: int) -> int:
        return ceil(rows / (self.batch_size * self.train.accumulation))

    def total_steps(self, rows: int) -> int:
        steps = self.epochs * self.steps_per_epoch(rows)
        return min(steps, self.train.max_steps or steps)


class Phase(Schema):
    """Training that comes before the main phase, on terms of its own and with a fresh optimiser."""

    epochs: Count
    lr: Positive
    schedule: Schedule = "linear"
    warmup: Share = 0

    def applied_to(self, main: TrainingConfig) -> TrainingConfig:
        """Returns the main phase's settings, with this phase's in their place."""
        train = main.train.model_copy(update={"schedule": self.schedule, "warmup": self.warmup})
        return main.model_copy(update={"epochs": self.epochs, "lr": self.lr, "train": train})


class AugmentOptions(Schema):
    """The settings of the word replacement under `augmentation`."""

    candidates: Count  # M: the words that may replace one
    p: Annotated[Positive, Field(le=1)]  # that a word is replaced
    seed: Annotated[Integer, Field(ge=0)]


def _known_device(name: str) -> str:
    if name.partition(":")[0] == "mps":
        raise ValueError("is a Mac's GPU, which lacks float64. On a Mac kdbench uses the CPU: set it to cpu")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError("should be auto, cpu, cuda, or one GPU such as cuda:1")
    return name


class Hardware(Schema):
    """The keys under `hardware` that every run has."""

    device: Annotated[str, AfterValidator(_known_device)] = "auto"
    threads: Count | None = None
    precision: Precision = "fp32"
    devices_per_run: Count = 1


class Slots(Schema):
    """The keys that `hardware=local` adds. `hardware=slurm` takes `runs_per_gpu` too."""

    slots: Count | None = None  # runs at once
    runs_per_gpu: Count = 1


class Cluster(Schema):
    """The keys that `hardware=slurm` adds. None leaves it to `hydra.launcher`, or else to the cluster."""

    partition: Name | None = None
    account: Name | None = None
    qos: Name | None = None
    constraint: Name | None = None
    minutes: Annotated[Integer, Field(ge=2)] | None = None
    nodes: Count = 1
    gpus: Annotated[Integer, Field(ge=0, le=1)] | None = None
    gpu_type: Name | None = None
    cpus: Count | None = None
    memory_gb: Count | None = None
    setup: tuple[str, ...] = ()
    max_parallel: Count | None = None
    runs_per_job: Count = 1


class Speed(Schema):
    """The keys under `speed`."""

    pack: bool = True
    attention: Literal["masked", "varlen"] = "masked"  # how packed examples are kept apart
    compile: bool = False
    onednn: bool = True  # for a CPU's products, where it pays


class CachePolicy(Schema):
    """The keys under `cache`, for the teacher cache."""

    enabled: bool | Literal["auto"] = "auto"  # `auto`: where it pays
    budget_gb: NonNegative = 20


class CheckpointPolicy(Schema):
    """The keys under `checkpoint`: how often a run saves its state."""

    every_seconds: Positive | None = 60
    every_steps: Count | None = None
    paused_gb: NonNegative = 20  # for the checkpoints of all the store's paused runs


class LogPolicy(Schema):
    """The keys under `log`: how often a run logs its loss and scores dev."""

    every: Count = 10  # steps
    score_every: Count = 1  # epochs. The last is always scored, and with select=best each one
    gradient_shares: bool = True
