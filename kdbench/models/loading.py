"""Loads a checkpoint as a classifier for a task."""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers import (
    PreTrainedConfig,
    PreTrainedModel,
)

from kdbench.errors import UserError, first_line
from kdbench.features import HeadSpec
from kdbench.models.heads import forget_sigmoid, order_by_name, reorder_outputs, split_logit, untrained_head
from kdbench.models.metadata import ModelMetadata

_PARAMETER_COUNTS: dict[tuple[str, str], tuple[int, int]] = {}


def load_classifier(
    metadata: ModelMetadata,
    folder: Path,
    head: HeadSpec,
    *,
    trained_outputs: tuple[int, ...] | None = None,
    dropout: float | None = None,
) -> PreTrainedModel:
    """Returns the checkpoint in fp32, with the head that a task needs and its outputs in the task's order.

    `trained_outputs` says that the checkpoint has a head for this task, and which output is each class.
    Otherwise what is missing is drawn from torch's generator.
    """
    config = copy.deepcopy(metadata.config)
    order = trained_outputs or order_by_name(config, head.classes)
    splits_logit = len(trained_outputs or ()) == 2 and config.num_labels == 1
    if not splits_logit:
        _describe_outputs(config, head)
    if dropout is not None:
        for name, value in config.to_dict().items():
            if ("dropout" in name or name.endswith("pdrop")) and type(value) in (int, float):
                setattr(config, name, dropout)

    name = metadata.source.checkpoint
    model, fresh = load_weights(getattr(transformers, head.auto_class), config, folder, name)
    if trained_outputs and fresh:
        raise untrained_head(name, f"{fresh[0]} is not among its weights")
    if splits_logit:
        split_logit(model)
        _describe_outputs(model.config, head)
    if order:
        reorder_outputs(model, order)
    return model


def _describe_outputs(config: PreTrainedConfig, head: HeadSpec) -> None:
    config.id2label = dict(enumerate(head.output_names))
    config.label2id = {name: index for index, name in config.id2label.items()}
    config.problem_type = head.problem_type
    forget_sigmoid(config)


def count_parameters(metadata: ModelMetadata, head: HeadSpec, embeddings: bool = True) -> int:
    """Counts the parameters of a model that was saved with its head, without loading it."""
    # By content, since each fine-tuned teacher has metadata of its own.
    if (key := (metadata.config.to_json_string(), head.auto_class)) not in _PARAMETER_COUNTS:
        with torch.device("meta"):
            model = getattr(transformers, head.auto_class).from_config(copy.deepcopy(metadata.config))
        tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
        _PARAMETER_COUNTS[key] = model.num_parameters(), sum(table.numel() for table in tables)
    total, in_tables = _PARAMETER_COUNTS[key]
    return total if embeddings else total - in_tables


def load_weights(
    kind: Any, config: PreTrainedConfig, folder: Path, name: str
) -> tuple[PreTrainedModel, list[str]]:
    """Returns a model of the `Auto` class `kind` in fp32, and the names of its head's new weights."""
    try:
        model, report = kind.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            weights_only=True,
            trust_remote_code=False,
            use_kernels=False,  # else transformers fetches unpinned GPU kernels from the hub, and runs them
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except Exception as error:  # each weight format has errors of its own
        raise UserError(f"cannot load the weights of {name} from {folder}: {first_line(error)}") from error
    fresh = sorted({*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])})
    # A masked language model is saved without the pooler, which some base models hold.
    body = {id(tensor) for tensor in model.base_model.state_dict(keep_vars=True).values()}
    tensors = model.state_dict(keep_vars=True)
    for key in fresh:
        if id(tensors.get(key)) in body and "pooler" not in key:
            remedy = (
                "It has pruned attention heads, which transformers no longer loads. Name an unpruned model."
                if getattr(config, "pruned_heads", None)
                else "Save the model again with save_pretrained."
            )
            raise UserError(
                f"the weights of {name} do not fit its config.json: {key} is missing or misshapen. {remedy}"
            )
    return model, fresh
