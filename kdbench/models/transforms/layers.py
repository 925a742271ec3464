"""Makes a student shallower by keeping some of a checkpoint's blocks."""

import copy
from dataclasses import dataclass, replace
from functools import lru_cache

from torch import nn
from transformers import PreTrainedModel

from kdbench.errors import UserError
from kdbench.escaping import override
from kdbench.models.families import family_of
from kdbench.models.metadata import ModelMetadata
from kdbench.schema import LayerChoice, LayerPick


@dataclass(frozen=True)
class KeepLayers:
    """Keeps these blocks, counted from 1, in this order."""

    blocks: tuple[int, ...]

    def plan(self, metadata: ModelMetadata) -> ModelMetadata:
        return _with_depth(metadata, len(self.blocks))

    def apply(self, model: PreTrainedModel, metadata: ModelMetadata) -> PreTrainedModel:
        family = family_of(model.config)
        assert family is not None, "`choose_blocks` refuses other models"
        blocks = list(model.base_model.get_submodule(family.blocks).children())
        model.base_model.set_submodule(family.blocks, nn.ModuleList(blocks[n - 1] for n in self.blocks))
        model.config.num_hidden_layers = len(self.blocks)
        return model


def choose_blocks(
    metadata: ModelMetadata, layers: LayerChoice | None, pick: LayerPick = "bottom"
) -> tuple[int, ...] | None:
    """Returns the blocks that `student.layers` keeps, counted from 1; None if it keeps the model whole.

    For `measured`, the lowest blocks stand in, since only the run can choose.
    """
    depth, name = metadata.config.num_hidden_layers, metadata.source.checkpoint
    if layers is None:
        return None
    if layers == "half":
        layers = max(1, depth // 2)
    if (layers if isinstance(layers, int) else max(layers)) > depth:
        raise UserError(
            f"{override('student.layers', layers)}: {name} has only "
            f"{depth} layers. Give a count up to {depth}, a list such as [1,{depth}], or null for all."
        )
    blocks = _picked(layers, depth, pick) if isinstance(layers, int) else layers
    if len(set(blocks)) < len(blocks):
        raise UserError(f"{override('student.layers', blocks)} names a layer twice. Name each one once.")
    if blocks == tuple(range(1, depth + 1)):
        return None
    metadata.require_family("student.layers", "Set student.layers=null to keep it whole.")
    return blocks


def _picked(count: int, depth: int, pick: LayerPick) -> tuple[int, ...]:
    if pick != "spread" or count == depth:
        return tuple(range(1, count + 1))
    return tuple(int(2 + index * (depth - 2) / max(1, count - 1) + 0.5) for index in range(count))


@lru_cache(maxsize=64)  # each point of a grid asks
def _with_depth(metadata: ModelMetadata, layers: int) -> ModelMetadata:
    config = copy.deepcopy(metadata.config)
    config.num_hidden_layers = layers
    return replace(metadata, config=config)
