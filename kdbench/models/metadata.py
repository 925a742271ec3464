"""What can be known of a model without its weights: its config and its tokenizer."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import torch
import transformers
from torch import nn
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase

from kdbench.digests import digest_values
from kdbench.errors import UserError, first_line
from kdbench.features import HeadSpec, ModelShape
from kdbench.models.families import (
    FAMILIES,
    family_of,
    head_width,
    is_decoder,
    misreads_token_types,
    unknown_kind,
)
from kdbench.models.sources import ModelSource

_PROBE = ("Naïve CAFÉ owners don't  pay $3.50!", "A second, Unrelated text: 東京.")
_POSITIONS = ".position_embeddings"
_SIZES = ("num_hidden_layers", "hidden_size")


@dataclass(frozen=True, eq=False)
class ModelMetadata:
    """A checkpoint's config and tokenizer, and what follows from them without its weights."""

    source: ModelSource
    config: PreTrainedConfig
    tokenizer: PreTrainedTokenizerBase

    @property
    def max_length(self) -> int:
        """The most tokens that an input may have."""
        if self.counts_positions_from is not None:
            return int(self.config.max_position_embeddings) - self.counts_positions_from - 1
        stated = (getattr(self.config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
        return int(next((limit for limit in stated if limit and limit > 0), self.tokenizer.model_max_length))

    @cached_property
    def counts_positions_from(self) -> int | None:
        """The id that a model of RoBERTa's kind takes for the pad. Its positions start after that number."""
        if family := family_of(self.config):
            return family.first_position(self.config) - 1 if family.first_position(self.config) else None
        tables = (module for name, module in self.skeleton.named_modules() if name.endswith(_POSITIONS))
        return next((getattr(table, "padding_idx", None) for table in tables), None)

    @cached_property
    def skeleton(self) -> nn.Module:
        """The classifier with no memory behind its weights."""
        kind: Any = transformers.AutoModelForSequenceClassification
        with torch.device("meta"), torch.random.fork_rng([]):
            model: nn.Module = kind.from_config(copy.deepcopy(self.config))
        return model

    @cached_property
    def misread_tokens(self) -> dict[int, str]:
        """The tokenizer's ids that the model would crash on or take for a pad, each with the cause."""
        size, pad, ids = getattr(self.config, "vocab_size", None), self.counts_positions_from, self._ids
        causes = {
            token: f"has id {token}, but the model has only {size} embeddings. Call resize_token_embeddings "
            "and save the model again, or save its own tokenizer with it"
            for token in ids
            if size and token >= size
        }
        if pad in ids and pad is not None and pad != self.tokenizer.pad_token_id:
            causes[pad] = (
                f"has id {pad}, which the model takes for the pad and gives no position. Save the "
                "model's own tokenizer with it"
            )
        return causes

    @property
    def _ids(self) -> set[int]:
        return set(self.tokenizer.get_vocab().values())

    @cached_property
    def for_saving(self) -> "ModelMetadata":
        """This metadata with a tokenizer that gives no token types which training withholds.

        Otherwise transformers would pass them on to the saved model.
        """
        names = self.tokenizer.model_input_names
        if "token_type_ids" not in names or not misreads_token_types(self.config):
            return self
        tokenizer, kept = copy.deepcopy(self.tokenizer), [name for name in names if name != "token_type_ids"]
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = kept
        return replace(self, tokenizer=tokenizer)

    @cached_property
    def tokenization(self) -> str:
        """A digest that is equal for tokenizers that cut text into the same tokens, whatever their class."""
        return digest_values(self.tokenizer.get_vocab(), self.tokenizer(*_PROBE)["input_ids"])

    @property
    def architecture(self) -> tuple[object, ...] | None:
        """A key that is equal for two models whose weights can stand in for each other.

        It is None outside the known families, and where a block's place decides what it computes.
        """
        family = family_of(self.config)
        if family is None or family.shared or family.special_first_block or family.windows(self.config):
            return None
        sizes: tuple[str, ...] = (
            "hidden_size",
            "num_attention_heads",
            "intermediate_size",
            "hidden_dim",
            "vocab_size",
        )
        tables = ("max_position_embeddings", "type_vocab_size")
        sizes += ("n_inner", "embedding_size", "true_hidden_size", "num_feedforward_networks")
        sizes += ("num_key_value_heads", "head_dim", "relative_attention_num_buckets", "conv_kernel_size")
        sizes += ("relative_attention", "position_buckets", "share_att_key", "position_biased_input")
        settings = (getattr(self.config, name, None) for name in ("model_type", *sizes, *tables))
        return (*settings, self.tokenization)

    @property
    def outputs(self) -> int:
        """The number of outputs of the head that it was saved with."""
        return len(self.config.id2label or ())

    @property
    def shape(self) -> ModelShape:
        return shape_of(self.config)

    def __str__(self) -> str:
        size = f"{self.shape.layers} layers, {self.shape.width} wide"
        return f"{self.source.checkpoint} ({self.config.model_type}, {size})"

    def require_head(self, head: HeadSpec, key: str) -> None:
        """Raises UserError if the head reads every token, and the model cannot carry it."""
        if not head.per_token:
            return
        if (
            type(self.config) not in getattr(transformers, head.auto_class)._model_mapping
            or not self.tokenizer.is_fast
        ):
            raise UserError(
                f"{key}: {self.source.checkpoint} cannot give an answer for each token, for want of such a "
                "head or of a tokenizer that gives offsets. Choose another model."
            )

    def require_family(self, key: str, remedy: str) -> None:
        """Raises UserError unless the model is of a known family, for a `key` that must reach inside it."""
        if family_of(self.config) is None:
            raise UserError(
                f"{key} works on {', '.join(FAMILIES)} models, but {self.source.checkpoint} is "
                f"{unknown_kind(self.config)}. {remedy}"
            )


def describe_model(checkpoint: ModelMetadata, shape: ModelShape, parameters: int) -> str:
    """Returns the name and size of a model that was made from the checkpoint, for a run's log."""
    return f"{checkpoint.source.checkpoint}, {shape.layers} layers, {parameters / 1e6:.1f}M parameters"


def shape_of(config: PreTrainedConfig) -> ModelShape:
    family, width, heads = family_of(config), config.hidden_size, config.num_attention_heads
    attention_width = getattr(config, "true_hidden_size", None)  # MobileBERT's bottleneck
    if family and family.grouped and heads * head_width(config) != width:
        attention_width = heads * head_width(config)
    has_own_scores = bool(family and (family.relative or family.windows(config)))
    return ModelShape(config.num_hidden_layers, width, heads, attention_width, has_own_scores=has_own_scores)


@lru_cache(maxsize=64)
def load_metadata(source: ModelSource, key: str) -> ModelMetadata:
    """Loads a checkpoint's config and tokenizer. Raises UserError if kdbench cannot use the model.

    `key` is the config key that named the model, for messages.
    """
    # Its notes on fresh heads and long texts concern things that we check ourselves.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
    except Exception as error:  # the tokenizers library raises plain Exception
        raise UserError(
            f"{key}: cannot read the config and tokenizer of {source.checkpoint}: {first_line(error)} "
            "Name a model that transformers loads without custom code."
        ) from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{key}: {source.checkpoint} has no tokenizer files. Save its tokenizer there too.")
    if config._attn_implementation not in (None, "eager", "sdpa"):
        config._attn_implementation = None  # a config.json may ask for a kernel from the hub
    _require_text_classifier(config, f"{key}: {source.checkpoint} is a {config.model_type} model")
    if is_decoder(config):
        if tokenizer.pad_token_id is None:
            tokenizer.pad_token = tokenizer.eos_token
        config.pad_token_id, config.use_cache, tokenizer.padding_side = tokenizer.pad_token_id, False, "right"
    if tokenizer.pad_token_id is None:
        raise UserError(f"{key}: the tokenizer of {source.checkpoint} has no pad token. Save it with one.")
    metadata = ModelMetadata(source, config, tokenizer)
    if family_of(config) is None:
        _inspect(metadata, f"{key}: {source.checkpoint} is a {config.model_type} model")
    return metadata


def _require_text_classifier(config: PreTrainedConfig, subject: str) -> None:
    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise UserError(f"{subject}, for which transformers has no text classifier. Name a text encoder.")
    if config.is_encoder_decoder:
        raise UserError(f"{subject}, which has both an encoder and a decoder. Name a text encoder.")
    if not all(isinstance(getattr(config, name, None), int) for name in _SIZES):
        raise UserError(f"{subject}, which is not one stack of layers over text. Name a text encoder.")
    if not hasattr(config, "num_attention_heads"):
        raise UserError(f"{subject}, which has no attention, and so no mask to keep pads out. Name another.")


def _inspect(metadata: ModelMetadata, subject: str) -> None:
    try:
        model = metadata.skeleton
    except Exception as error:  # a missing library, or a config that the model does not accept
        cause = first_line(error).rstrip(".")
        raise UserError(f"{subject}, which transformers cannot build ({cause}). Name another.") from error
    if getattr(getattr(model, "sequence_summary", None), "summary_type", "first") != "first":
        raise UserError(
            f"{subject} whose head reads a row's last position, where kdbench puts pads. Name another."
        )
