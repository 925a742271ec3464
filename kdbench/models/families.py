"""What kdbench knows of each architecture. Any other model runs padded, and whole."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import transformers
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.models.auto import modeling_auto


@dataclass(frozen=True)
class Family:
    """The layout of one architecture: where its blocks, attention and head are, and how it can run."""

    blocks: str  # the path of the list of blocks, from the base model
    qkv: tuple[str, ...]  # the paths of the query, key and value layers from a block, or of one for all three
    head: Callable[[Any, Tensor], Tensor]  # (model, the tokens that it reads [B, 1, D]) -> logits [B, C]
    after_attention: str | None  # from a block: the module whose inputs are all that the rest reads
    attention_out: str = "attention.output.dense"  # from a block: the layer that joins the heads
    ffn: tuple[str, str] = ("intermediate.dense", "output.dense")  # how the paths of its two layers end
    ffn_key: str = "intermediate_size"  # of the config
    # From a block: the norm that gives its output. None where norms come before the layers, and not after.
    last_norm: Callable[[PreTrainedConfig], str] | None = lambda config: "output.LayerNorm"
    first_position: Callable[[PreTrainedConfig], int] = lambda config: 0
    packs: bool = True  # its tokens meet only in attention, so that examples can share a row
    causal: bool = False  # a token sees only earlier ones, and the head reads the last

    @property
    def pre_norm(self) -> bool:
        """Whether the residual stream passes through no norm."""
        return self.last_norm is None

    @property
    def constant_first_token(self) -> bool:
        """Whether the token that the head reads enters the first block the same for every text."""
        return self.packs and not self.causal


def span_head(model: Any, states: Tensor) -> Tensor:
    """Returns the start and end logits, in every family. [..., D] -> [..., 2]."""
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
        attention_out="attention.out_lin",
        ffn=("ffn.lin1", "ffn.lin2"),
        ffn_key="hidden_dim",
        last_norm=lambda config: "output_layer_norm",
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "mobilebert": replace(
        _BERT,
        last_norm=lambda config: (
            "output.bottleneck.LayerNorm" if config.use_bottleneck else "output.LayerNorm"
        ),
        packs=False,  # its embedding mixes neighbouring tokens
    ),
    "gpt2": Family(
        "h",
        ("attn.c_attn",),
        lambda model, last: model.score(last[:, 0]),
        after_attention=None,
        attention_out="attn.c_proj",
        ffn=("mlp.c_fc", "mlp.c_proj"),
        ffn_key="n_inner",
        last_norm=None,
        causal=True,
    ),
}


def family_of(config: PreTrainedConfig) -> Family | None:
    """Returns the model's family, or None if it is unknown or is an encoder that is set up as a decoder."""
    family = FAMILIES.get(config.model_type)
    return None if family and not family.causal and getattr(config, "is_decoder", False) else family


def takes_token_types(config: PreTrainedConfig) -> bool:
    """Whether the model should be given `token_type_ids`.

    A BERT tokenizer may serve a model that has no types, or one type for all tokens.
    """
    if (count := getattr(config, "type_vocab_size", None)) is not None:
        return bool(count > 1)
    return config.model_type not in FAMILIES and _names_token_types(config.model_type)


def misreads_token_types(config: PreTrainedConfig) -> bool:
    """Whether token types, which it gets none of here, would change its logits or crash it elsewhere."""
    ignores = getattr(config, "type_vocab_size", None) == 0 or not _names_token_types(config.model_type)
    return not (ignores or takes_token_types(config))


@cache
def _names_token_types(model_type: str) -> bool:
    """Whether the model's `forward` has a parameter `token_type_ids`.

    The base model counts too, since a classifier may hand it arguments that it does not name.
    """
    mappings: Any = (transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING, transformers.MODEL_MAPPING)
    kinds = (mapping.get(transformers.CONFIG_MAPPING[model_type], None) for mapping in mappings)
    forwards = (kind.forward for kind in kinds if hasattr(kind, "forward"))
    return any("token_type_ids" in inspect.signature(forward).parameters for forward in forwards)


def is_decoder(config: PreTrainedConfig) -> bool:
    """Whether it is of a kind that only generates text. Its head reads the last token that is no pad."""
    return (
        config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and config.model_type not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )
