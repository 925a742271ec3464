"""Checks a stored run's model folder against what its result.json recorded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kdbench.digests import digest_file
from kdbench.errors import UserError
from kdbench.models.metadata import ModelMetadata, load_metadata
from kdbench.models.sources import ModelSource, local_source, model_files, weight_files, weights_digest

# With the sizes, the settings that fine-tuning leaves alone and that no weight's shape gives away.
_ARITHMETIC = ("hidden_act", "activation", "activation_function", "layer_norm_eps", "layer_norm_epsilon")


def find_damage(folder: Path, result: Mapping[str, Any], origin: ModelSource | None = None) -> str | None:
    """Returns what is wrong with a run's stored model, or None if it is whole.

    `origin` is the checkpoint that it was trained from, where known.

    It reads the whole model, once a process, so it is for models that are about to be used.
    """
    try:
        if "file_digests" in result:
            return _against_digests(folder, result["file_digests"])
        if not weight_files(folder):
            return "its weights are missing"
        if weights_digest(folder) != result["weights_digest"]:
            return "its weights have changed"
        return _against_description(folder, result, origin)
    except PermissionError:
        raise  # which says nothing of the file's content
    except OSError as error:
        return f"its model cannot be read: {error.strerror}"


def _against_digests(folder: Path, digests: Mapping[str, str]) -> str | None:
    recorded = {Path(name).name: digest for name, digest in digests.items() if name.startswith("model/")}
    for name, digest in recorded.items():
        if not (folder / name).is_file():
            return f"model/{name} is missing"
        if digest_file(folder / name) != digest:
            return f"model/{name} has changed"
    added = sorted({file.name for file in model_files(folder)} - recorded.keys())
    return f"model/{added[0]} has been added" if added else None


def _against_description(folder: Path, result: Mapping[str, Any], origin: ModelSource | None) -> str | None:
    """Checks the config and the tokenizer of a run that recorded no digest of them."""
    try:
        stored = load_metadata(local_source(folder, str(folder)), "RUN")
    except UserError:
        return "its config or its tokenizer cannot be read"
    config, tokenizer = stored.config, stored.tokenizer
    labels = [name for _, name in sorted((config.id2label or {}).items())]
    if config.num_hidden_layers != result["model"]["layers"] or labels != (result["labels"] or labels):
        return "model/config.json has changed"
    if tokenizer.model_max_length != result["max_length"]:
        return "its tokenizer has changed"
    if origin and _traits(stored) != _traits(load_metadata(origin, "teacher.checkpoint")):
        return f"its config or its tokenizer differs from that of {origin.checkpoint}"
    return None


def _traits(model: ModelMetadata) -> tuple[object, ...]:
    return model.tokenization, model.architecture, [getattr(model.config, key, None) for key in _ARITHMETIC]
