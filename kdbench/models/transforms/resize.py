"""Makes a student narrower than its teacher: in its hidden states, its heads or its feed-forward layers."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from kdbench.errors import UserError
from kdbench.models.families import family_of
from kdbench.models.metadata import ModelMetadata, shape_of
from kdbench.schema import Schema


class Sizes(Schema):
    """A model's number of blocks, hidden width, attention heads, and units in a feed-forward layer."""

    layers: int
    width: int
    heads: int
    ffn: int

    def __str__(self) -> str:
        return f"{self.layers} x {self.width} wide, {self.heads} heads, FFN {self.ffn}"


def sizes_of(config: PreTrainedConfig) -> Sizes:
    """Returns the sizes of a model of a known family."""
    family, shape = family_of(config), shape_of(config)
    assert family is not None
    ffn = getattr(config, family.ffn_key) or 4 * shape.width  # GPT-2 leaves it unsaid
    return Sizes(layers=shape.layers, width=shape.width, heads=shape.heads, ffn=ffn)


def choose_sizes(
    teacher: ModelMetadata, layers: int, width: int | None, heads: int | None, ffn: int | None
) -> Sizes:
    """Returns the student's sizes. Those that are not given keep the teacher's proportions."""
    whole, name = sizes_of(teacher.config), teacher.source.checkpoint
    for key, size in (("width", width), ("heads", heads), ("ffn", ffn)):
        if size and size > (most := getattr(whole, key)):
            raise UserError(f"student.{key}={size}: {name} has only {most}. Give at most that, or null.")
    width = width or whole.width
    divided = teacher.shape.attention_width or width  # MobileBERT's heads share a bottleneck, which stays
    fitting = [count for count in range(1, whole.heads + 1) if divided % count == 0]
    if heads and heads not in fitting:
        raise UserError(
            f"student.heads={heads}: the heads share {divided} units, so their number must divide that. "
            f"Choose from {', '.join(map(str, fitting))}."
        )
    in_proportion = whole.heads * divided / (teacher.shape.attention_width or whole.width)
    heads = heads or min(fitting, key=lambda count: abs(count - in_proportion))
    return Sizes(layers=layers, width=width, heads=heads, ffn=ffn or max(1, whole.ffn * width // whole.width))


@dataclass(frozen=True)
class Resize:
    """Replaces the model with one of these sizes. `models/cutting/` makes its `weights`."""

    sizes: Sizes
    weights: Mapping[str, Tensor] = field(default_factory=dict, compare=False)

    def plan(self, metadata: ModelMetadata) -> ModelMetadata:
        return _with_sizes(metadata, self.sizes)

    def apply(self, model: PreTrainedModel, metadata: ModelMetadata) -> PreTrainedModel:
        resized = blank_model(model, self.sizes)
        resized.load_state_dict(self.weights)
        return resized


def blank_model(like: PreTrainedModel, sizes: Sizes) -> PreTrainedModel:
    """Returns a model of the same class and settings, with these sizes and random weights."""
    kind: Any = type(like)
    with torch.random.fork_rng([]):
        model: PreTrainedModel = kind(resized_config(like.config, sizes))
    model.eval()
    return model


def resized_config(original: PreTrainedConfig, sizes: Sizes) -> PreTrainedConfig:
    config, family = copy.deepcopy(original), family_of(original)
    assert family is not None, "planning refuses to cut other models"
    if getattr(config, "true_hidden_size", None) and not config.use_bottleneck:
        config.true_hidden_size = sizes.width
    config.num_hidden_layers, config.hidden_size = sizes.layers, sizes.width
    config.num_attention_heads = sizes.heads
    setattr(config, family.ffn_key, sizes.ffn)
    return config


@lru_cache(maxsize=256)  # each point of a grid asks
def _with_sizes(metadata: ModelMetadata, sizes: Sizes) -> ModelMetadata:
    return replace(metadata, config=resized_config(metadata.config, sizes))
