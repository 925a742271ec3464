"""What kdbench knows of each architecture. Any other encoder runs padded, and whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig


@dataclass(frozen=True)
class Family:
    blocks: str  # the path of the list of blocks, from the base model
    qkv: tuple[str, ...]  # the paths of the query, key and value layers from a block, or of one for all three
    head: Callable[[Any, Tensor], Tensor]  # (model, the tokens that it reads [B, 1, D]) -> logits [B, C]
    tail: str | None  # from a block: a module after attention, whose inputs are all that the rest reads
    first_position: Callable[[PreTrainedConfig], int] = lambda config: 0
    packs: bool = True  # its tokens meet only in attention, so that examples can share a row
    causal: bool = False  # a token sees only earlier ones, and the head reads the last

    @property
    def starts_alike(self) -> bool:
        """Whether the token that the head reads enters the first block the same for every text."""
        return self.packs and not self.causal


def span_head(model: Any, states: Tensor) -> Tensor:
    """[..., D] -> the start and end logits [..., 2], in every family."""
    logits: Tensor = model.qa_outputs(model.dropout(states) if hasattr(model, "dropout") else states)
    return logits


def _bert_head(model: Any, first: Tensor) -> Tensor:
    logits: Tensor = model.classifier(model.dropout(model.base_model.pooler(first)))
    return logits


def _distilbert_head(model: Any, first: Tensor) -> Tensor:
    logits: Tensor = model.classifier(model.dropout(model.pre_classifier(first[:, 0]).relu()))
    return logits


_BERT = Family(
    "encoder.layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    _bert_head,
    "attention.output",
)
_ROBERTA = replace(
    _BERT, head=lambda model, first: model.classifier(first), first_position=lambda c: c.pad_token_id + 1
)

FAMILIES = {
    "bert": _BERT,
    "distilbert": Family(
        "transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        _distilbert_head,
        "sa_layer_norm",
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "mobilebert": replace(_BERT, packs=False),  # its embedding mixes neighbouring tokens
    "gpt2": Family(
        "h", ("attn.c_attn",), lambda model, last: model.score(last[:, 0]), tail=None, causal=True
    ),
}


def family_of(config: PreTrainedConfig) -> Family | None:
    family = FAMILIES.get(config.model_type)
    return None if family and not family.causal and getattr(config, "is_decoder", False) else family


def takes_token_types(config: PreTrainedConfig) -> bool:
    """A BERT tokenizer may serve a model that has none."""
    return bool(getattr(config, "type_vocab_size", 0))
