"""Changes the units in which a regression head gives its score, by changing its weights."""

import copy
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from kdbench.errors import UserError
from kdbench.models.feature_model import FeatureModel
from kdbench.models.heads import output_layer
from kdbench.models.metadata import ModelMetadata
from kdbench.tasks.metrics import Array
from kdbench.tasks.tokenization import TokenizedSplit
from kdbench.training.score_scale import MOST_SPREADS_FROM_ZERO, ScoreScale

_ROWS_TRIED = 64


def to_standard_units(model: PreTrainedModel, scale: ScoreScale) -> None:
    """Makes a head that was trained in the user's units, such as a teacher's, give standard scores."""
    layer = output_layer(model)
    if not _shift(model, layer, -scale.offset):
        _shift_in_memory(layer, scale)
    _stretch(layer, 1 / scale.spread)


def to_users_units(model: PreTrainedModel, scale: ScoreScale) -> None:
    """Folds the scale into the weights, in order to save them."""
    layer = output_layer(model)
    _stretch(layer, scale.spread)
    _shift(model, layer, scale.offset)  # where it cannot, the weights have learnt the offset


def start_in_standard_units(
    network: FeatureModel, inputs: TokenizedSplit, scores: Array, scale: ScoreScale, is_teachers: bool
) -> None:
    """Sets up the head of the model that a run trains, so that it gives standard scores.

    Its checkpoint may have a head in the user's units or in any other. A head that is new, or in other units,
    starts as it is. `is_teachers` says that it is the teacher's head.
    """
    if is_teachers or _gives_users_units(network, inputs, scores, scale):
        to_standard_units(network.model, scale)
    elif _offset_holder(network.model, layer := output_layer(network.model)) is None:
        _shift_in_memory(layer, scale)


@lru_cache(maxsize=64)  # each point of a grid asks
def check_offset(metadata: ModelMetadata, scale: ScoreScale, key: str) -> None:
    """Raises UserError, before launch, if a model can neither hold the scores' offset nor learn it."""
    if abs(scale.offset) <= MOST_SPREADS_FROM_ZERO * scale.spread:
        return
    config = copy.deepcopy(metadata.config)
    config.num_labels = 1
    kind: Any = AutoModelForSequenceClassification
    with torch.device("meta"):
        model = kind.from_config(config)
    if _offset_holder(model, output_layer(model)) is None:
        raise UserError(
            f"{key}: the head of {metadata.source.checkpoint} has no bias, so it cannot give scores "
            f"far from zero ({scale}). Subtract {scale.offset:.12g} from them, or name another model."
        )


@torch.no_grad()
def _gives_users_units(
    network: FeatureModel, inputs: TokenizedSplit, scores: Array, scale: ScoreScale
) -> bool:
    """Whether its outputs for some training rows fit the scores clearly better than the standard ones."""
    rows = torch.arange(0, len(scores), -(-len(scores) // _ROWS_TRIED))
    outputs = network.eval()(inputs.tokens(rows)).logits[:, 0].float().cpu().numpy()
    wanted = scale.standard(scores[rows.numpy()])
    converted, as_it_is = (abs(guess - wanted).mean() for guess in (scale.standard(outputs), outputs))
    return bool(converted < 0.75 * as_it_is)


def _offset_holder(model: PreTrainedModel, layer: nn.Linear) -> Tensor | None:
    """Returns the bias that can shift the score, which is the head's if it has one.

    GPT-2 and its kin have none, but the norm whose output their head reads has one.
    """
    biases = (getattr(module, "bias", None) for module in (layer, getattr(model.base_model, "ln_f", None)))
    return next((bias for bias in biases if bias is not None), None)


def _shift(model: PreTrainedModel, layer: nn.Linear, amount: float) -> bool:
    """Adds `amount` to the score. Returns False if the model has no weight that can."""
    if (bias := _offset_holder(model, layer)) is None:
        return False
    weight = layer.weight.data[0].double()  # [D]
    change = amount if bias is layer.bias else amount * weight / weight.square().sum()
    bias.data.copy_(bias.data.double() + change)
    return True


def _shift_in_memory(layer: nn.Linear, scale: ScoreScale) -> None:
    """Subtracts the offset in a hook, which is not saved.

    The weights then give the score over the spread, offset included, and the terms see standard units.
    """
    layer.register_forward_hook(lambda _layer, _inputs, output: output - scale.offset / scale.spread)


def _stretch(layer: nn.Linear, factor: float) -> None:
    for parameter in layer.parameters():
        parameter.data.copy_(parameter.data.double() * factor)
