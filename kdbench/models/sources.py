"""Pins a checkpoint to a hub commit or a content digest, and fetches its files."""

import json
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils.tqdm import disable_progress_bars

from kdbench.console import log
from kdbench.digests import digest_files
from kdbench.errors import UnavailableError, UserError, first_line
from kdbench.schema import Schema

_SETTINGS = ("config.json", "tokenizer*", "vocab*", "merges.txt", "*_tokens*.json", "*.model")
# In order of preference. transformers opens the second kind with `weights_only`.
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")
_ADAPTER = "adapter_config.json"


class ModelSource(Schema):
    """A checkpoint that is pinned to one version of its files."""

    checkpoint: str  # as the user named it
    folder: Path  # holds the config and the tokenizer; the weights come later
    version: str  # the hub commit, or the digest of a local folder
    on_hub: bool


def pin(checkpoint: str, revision: str | None, key: str) -> ModelSource:
    """Finds a hub id or a folder without fetching weights. `key` is the config key, for messages."""
    folder = Path(checkpoint).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file() or not weight_files(folder):
            _refuse_adapter(folder, checkpoint, key)
            raise UserError(
                f"{key}: {folder} has no config.json with model.safetensors or pytorch_model.bin. "
                "Name a folder written by save_pretrained."
            )
        return local_source(folder, checkpoint)
    if folder.exists() or checkpoint.startswith((".", "/", "~")):
        raise UserError(f"{key}: {checkpoint} is not a folder. Name a model's folder, or a hub id.")
    folder = _download(checkpoint, revision, _SETTINGS, key)
    if not (folder / "config.json").is_file():
        with suppress(UnavailableError):
            _refuse_adapter(_download(checkpoint, revision, (_ADAPTER,), key), checkpoint, key)
        raise UnavailableError(f"{key}: {checkpoint} has no config.json. Name a transformers model.")
    return ModelSource(checkpoint=checkpoint, folder=folder, version=folder.name, on_hub=True)


def local_source(folder: Path, name: str) -> ModelSource:
    """Pins a local folder to the digest of its files."""
    version = digest_files(model_files(folder))
    return ModelSource(checkpoint=name, folder=folder.resolve(), version=version, on_hub=False)


def fetch(source: ModelSource, key: str) -> Path:
    """Returns a folder with the whole model as it was pinned, after downloading any missing weights."""
    if not source.on_hub:
        if local_source(source.folder, source.checkpoint).version != source.version:
            raise UserError(f"{key}: {source.folder} changed after planning. Run the command again.")
        return source.folder
    if has_weights(source.folder):
        return source.folder
    log.info(f"Fetching the weights of {source.checkpoint}")
    for weights in _WEIGHTS:
        folder = _download(source.checkpoint, source.version, (*_SETTINGS, weights), key)
        if weight_files(folder):
            return folder
    with suppress(UnavailableError):
        _refuse_adapter(
            _download(source.checkpoint, source.version, (_ADAPTER,), key), source.checkpoint, key
        )
    raise UnavailableError(
        f"{key}: cannot get PyTorch weights for {source.checkpoint}. Check the connection, or name a folder."
    )


def has_weights(folder: Path) -> bool:
    """Whether the folder has its one file of weights, or an index with every shard that it names."""
    files = weight_files(folder)
    if index := next((file for file in files if file.suffix == ".json"), None):
        with suppress(OSError, ValueError, KeyError):
            return set(json.loads(index.read_bytes())["weight_map"].values()) <= {file.name for file in files}
        return False
    return bool(files) and not any("-of-" in file.name for file in files)


def model_files(folder: Path) -> set[Path]:
    """Returns the files that loading reads: the config, the tokenizer and the weights."""
    settings = {file for pattern in _SETTINGS for file in folder.glob(pattern) if file.is_file()}
    return settings | set(weight_files(folder))


def weight_files(folder: Path) -> list[Path]:
    """Returns the folder's weight files, in the first format that it has."""
    return next((files for pattern in _WEIGHTS if (files := sorted(folder.glob(pattern)))), [])


def _refuse_adapter(folder: Path, checkpoint: str, key: str) -> None:
    if (folder / _ADAPTER).is_file():
        raise UserError(
            f"{key}: {checkpoint} is a PEFT adapter, not a whole model. To merge it into its base model, run "
            f"peft.AutoPeftModelForSequenceClassification.from_pretrained({checkpoint!r}, num_labels=N)"
            '.merge_and_unload().save_pretrained("merged"), where N counts its outputs. Save the tokenizer '
            f"there too, and set {key}=merged."
        )


def _download(checkpoint: str, revision: str | None, patterns: tuple[str, ...], key: str) -> Path:
    # Unlike `from_pretrained`, this turns to the local cache at once when the hub does not answer.
    try:
        with disable_progress_bars():
            return Path(snapshot_download(checkpoint, revision=revision, allow_patterns=list(patterns)))
    except HFValidationError as error:
        raise UserError(
            f"{key}: {checkpoint} is neither a folder nor a hub id such as owner/name."
        ) from error
    except Exception as error:  # the HTTP library's errors have no common base with the hub's
        cause = first_line(error.__cause__ or error)
        raise UnavailableError(
            f"{key}: cannot get {checkpoint} from the Hugging Face hub ({cause}). "
            f"Check the name and the connection, or set {key} to a local folder."
        ) from error


def weights_digest(folder: Path) -> str:
    return digest_files(weight_files(folder))
