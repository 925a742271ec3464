"""What kdbench knows of each architecture. Any other encoder runs padded, and whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig


@dataclass(frozen=True)
class Family:
    """An architecture whose tokens meet only in attention, so that examples can share a row."""

    blocks: str  # the path of the list of blocks, from the base model
    qkv: tuple[str, str, str]  # the paths of the query, key and value layers, from a block
    head: Callable[[Any, Tensor], Tensor]  # (model, first tokens [B, 1, D]) -> logits [B, C]
    first_position: Callable[[PreTrainedConfig], int] = lambda config: 0


def _bert_head(model: Any, first: Tensor) -> Tensor:
    logits: Tensor = model.classifier(model.dropout(model.base_model.pooler(first)))
    return logits


def _distilbert_head(model: Any, first: Tensor) -> Tensor:
    logits: Tensor = model.classifier(model.dropout(model.pre_classifier(first[:, 0]).relu()))
    return logits


_BERT_QKV = ("attention.self.query", "attention.self.key", "attention.self.value")

FAMILIES = {
    "bert": Family("encoder.layer", _BERT_QKV, _bert_head),
    "distilbert": Family(
        "transformer.layer", ("attention.q_lin", "attention.k_lin", "attention.v_lin"), _distilbert_head
    ),
    "roberta": Family(
        "encoder.layer",
        _BERT_QKV,
        head=lambda model, first: model.classifier(first),
        first_position=lambda config: config.pad_token_id + 1,
    ),
}


def family_of(config: PreTrainedConfig) -> Family | None:
    return None if getattr(config, "is_decoder", False) else FAMILIES.get(config.model_type)
