"""Whether the keys under `train` are sound: the optimiser, schedule, metrics, callbacks and frozen parts.

Each check returns its section without the options that are at their defaults, so that those share an id.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from kdbench.errors import UserError, did_you_mean
from kdbench.models.families import family_of
from kdbench.models.metadata import ModelMetadata
from kdbench.schema import TARGET, Metric
from kdbench.sweep.compose.config import Config
from kdbench.sweep.compose.points import Point
from kdbench.sweep.planning.sections import about, require_section
from kdbench.tasks.config import TaskConfig
from kdbench.terms.base import Term
from kdbench.terms.catalog import TermSpec, is_foreign
from kdbench.terms.plugins import checked_options, section_of
from kdbench.training.loop.callback import Callback
from kdbench.training.loop.hooks import build_callback
from kdbench.training.optim.chosen import SUPPLIED, ChosenOptimizer
from kdbench.training.optim.schedules import RateSchedule
from kdbench.training.scoring import OwnMetric
from kdbench.training.settings import FOLLOWS_SCORES, OWN_SCHEDULES, TrainingConfig, TrainOptions

_TRIAL_STEPS = 100_000  # stands for the run's, which a dry run may not know


@dataclass
class LoopChecks:
    """Checks the training settings of one plan's points, most of which share them."""

    _known: dict[str, TrainOptions] = field(default_factory=dict)

    def planned(
        self, settings: TrainingConfig, point: Point, task: TaskConfig, role: str = ""
    ) -> TrainingConfig:
        """Returns the settings as a run's spec holds them. `role` is `teacher.` for the teacher's."""
        training, key = settings.part(TrainingConfig), f"{role}train"
        require_section(f"{key}.schedule", training.train.schedule, point)
        if (known := repr((training.train, training.lr, task.metrics))) not in self._known:
            self._known[known] = _checked(training, task, role)
        return training.model_copy(update={"train": self._known[known]})


def check_parts(config: Config, model: ModelMetadata, role: str = "") -> None:
    """Raises `UserError` if the keys under `train` do not suit the model that trains."""
    train, key = (config.teacher if role else config).train, f"{role}train"
    blocks = [part for part in train.freeze if isinstance(part, int)]
    reaching_inside = {
        "layer_decay": train.layer_decay != 1,
        "gradient_checkpointing": train.gradient_checkpointing,
        "freeze": set(train.freeze) - {"embeddings"},
    }
    for name in (name for name, is_set in reaching_inside.items() if is_set):
        model.require_family(f"{key}.{name}", "Choose another model, or leave the key out.")
    if train.gradient_checkpointing and config.speed.compile:
        raise UserError(
            f"{key}.gradient_checkpointing cannot recompute compiled blocks. Set speed.compile=false."
        )
    if blocks and (family := family_of(model.config)) and family.shared:
        raise UserError(
            f"{key}.freeze: one block serves as every layer of {model}. Freeze the encoder, or none."
        )
    if blocks and max(blocks) > model.shape.layers:
        raise UserError(
            f"{key}.freeze names block {max(blocks)}, but the model has {model.shape.layers}. Count them "
            "from 1."
        )


def frozen_out(config: Config, terms: Mapping[str, TermSpec], built: Mapping[str, Term]) -> list[str]:
    """Returns a warning if the encoder is frozen, and built-in terms on its layers have a weight.

    A user's term on layers may read the logits too.
    """
    idle = [
        name
        for name, spec in terms.items()
        if spec.weight and built[name].needs.layers is not None and not is_foreign(built[name])
    ]
    if not idle or "encoder" not in config.train.freeze:
        return []
    return [
        f"train.freeze has encoder, so the terms on its layers cannot train it: {', '.join(idle)}. "
        "Freeze single blocks, or choose a method such as kd."
    ]


def _checked(training: TrainingConfig, task: TaskConfig, role: str) -> TrainOptions:
    train, key = training.train, f"{role}train"
    if {"encoder", "head"} <= set(train.freeze):
        raise UserError(f"{key}.freeze has both encoder and head, so nothing would be learnt. Leave one out.")
    changes: dict[str, Any] = {
        "freeze": tuple(sorted(set(train.freeze), key=str)),
        "metrics": {},
        "callbacks": {},
    }
    if train.optimizer:
        with about(f"{key}.optimizer"):
            changes["optimizer"] = _optimizer(train.optimizer, train.weight_decay, role)
    if train.schedule not in OWN_SCHEDULES:
        with about(f"{key}.schedule"):
            changes["schedule"] = _schedule(training)
    for name, plugin in train.metrics.items():
        if plugin:
            with about(f"{key}.metrics.{name}"):
                if name in get_args(Metric):
                    raise UserError("kdbench has a metric of that name. Give yours another.")
                changes["metrics"][name] = _section(plugin, OwnMetric(name, plugin).options)
    for name, plugin in train.callbacks.items():
        if plugin:
            with about(f"{key}.callbacks.{name}"):
                changes["callbacks"][name] = _callback(plugin)
    if primary := train.primary_metric:
        known = [*task.metrics_of(task.has_labels("dev")), *changes["metrics"]]
        if primary not in known:
            hint = did_you_mean(primary, known) or f" Choose from {', '.join(known)}."
            raise UserError(f"{key}.primary_metric: neither the task nor {key}.metrics has {primary}.{hint}")
        changes["primary_metric"] = None if primary == task.metrics[0] else primary
    return train.model_copy(update=changes)


def _optimizer(plugin: Mapping[str, Any], weight_decay: float, role: str) -> dict[str, Any] | None:
    for option, own_key in zip(SUPPLIED, ("lr", "train.weight_decay"), strict=True):
        if option in plugin:
            raise UserError(f"its {option} has a key of its own. Set {role}{own_key} instead.")
    chosen = ChosenOptimizer(plugin)
    if weight_decay and not chosen.takes_weight_decay:
        raise UserError(f"{chosen.name} has no weight decay. Set {role}train.weight_decay=0.")
    section = _section(plugin, chosen.options)
    return None if section == {TARGET: "torch.optim.AdamW"} else section


def _schedule(training: TrainingConfig) -> str | dict[str, Any]:
    plugin = section_of(training.train.schedule)
    if len(plugin) == 1 and plugin[TARGET] in OWN_SCHEDULES:
        return str(plugin[TARGET])
    schedule = RateSchedule(training, _TRIAL_STEPS)
    schedule.factor(1)
    schedule.observe(0)
    section = _section(plugin, schedule.options) | ({FOLLOWS_SCORES: True} if schedule.follows_scores else {})
    return section if len(section) > 1 else str(plugin[TARGET])


def _callback(plugin: Mapping[str, Any]) -> dict[str, Any]:
    kind = type(build_callback(plugin))
    section = _section(plugin, checked_options(kind, plugin))
    return section | ({} if kind.on_score is Callback.on_score else {FOLLOWS_SCORES: True})


def _section(plugin: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the target and those options, with their values as the config has them."""
    return {key: value for key, value in sorted(plugin.items()) if key == TARGET or key in options}
