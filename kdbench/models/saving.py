"""Saves a model as a plain Hugging Face folder, with a tokenizer that treats texts as training did."""

import copy
import shutil
from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from kdbench.models.metadata import ModelMetadata
from kdbench.models.sources import weight_files


def save_classifier(model: PreTrainedModel, metadata: ModelMetadata, folder: Path, max_length: int) -> None:
    """Saves a model and its tokenizer for the store.

    Its files go into the ids of the runs that start from it, so their bytes must stay.
    """
    model.save_pretrained(folder)
    for file in weight_files(folder):  # safetensors leaves them readable by their owner alone
        shutil.copymode(folder / "config.json", file)
    tokenizer = _as_trained(metadata.tokenizer, max_length)
    if tokenizer.is_fast:
        tokenizer.backend_tokenizer.no_truncation()  # else the last call's settings are saved
        tokenizer.backend_tokenizer.no_padding()
    tokenizer.save_pretrained(folder)


def save_standalone_tokenizer(
    metadata: ModelMetadata, folder: Path, max_length: int, uses_windows: bool
) -> None:
    """Saves a tokenizer whose tokenizer.json cuts and pads by itself.

    Runtimes outside Python read no other file.
    """
    tokenizer = _as_trained(metadata.for_saving.tokenizer, max_length)
    # A context's first window is its start, whichever end the tokenizer would keep.
    side = "right" if uses_windows else tokenizer.truncation_side
    tokenizer.truncation_side = tokenizer.init_kwargs["truncation_side"] = side
    for name in ("max_length", "stride", "truncation_strategy", "pad_to_multiple_of"):
        tokenizer.init_kwargs.pop(name, None)  # copies of what the checkpoint's tokenizer.json said
    if tokenizer.is_fast:
        tokenizer.backend_tokenizer.enable_truncation(max_length, direction=side)
        tokenizer.backend_tokenizer.enable_padding(
            direction=tokenizer.padding_side, pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token
        )
    tokenizer.save_pretrained(folder)


def _as_trained(original: PreTrainedTokenizerBase, max_length: int) -> PreTrainedTokenizerBase:
    tokenizer = copy.deepcopy(original)
    tokenizer.model_max_length = max_length  # so that `truncation=True` cuts texts as training did
    if tokenizer.padding_side != "right" or type(tokenizer).padding_side != "right":
        # Only what is among `init_kwargs` is saved, and the rest falls back to the class's default.
        tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
    return tokenizer
