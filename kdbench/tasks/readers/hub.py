"""Reads a task from the Hugging Face hub, or from a folder in the hub's schema."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import datasets
from huggingface_hub import HfApi

from kdbench.digests import digest_values
from kdbench.errors import UnavailableError, UserError, first_line
from kdbench.tasks.config import HubLayout, TaskConfig
from kdbench.tasks.readers.rows import Row, RowSource


def hub_source(
    task: TaskConfig,
    hub: HubLayout,
    split: str,
    cache_dir: Path,
    read: Callable[[HubLayout, datasets.Dataset, bool], Iterator[Row]],
) -> RowSource:
    """Finds a split on the hub. `read` is the task kind's `read_hub`."""
    remedy = "set data_dir (or KDBENCH_DATA) to a folder with the original files"
    splits = load_splits(hub.id, hub.config, cache_dir, "task", remedy)
    name = hub.splits.get(split, split)
    if name not in splits:
        raise UserError(f"task.hub.splits: {hub.id} has no split {name}. It has {', '.join(splits)}.")
    rows = splits[name]
    for column in (*hub.text, hub.label):
        if column not in rows.column_names:
            raise UserError(
                f"task.hub: {hub.id} has no column {column}, only {', '.join(rows.column_names)}."
            )
    labelled = task.is_labelled(split)
    key = digest_values(rows_version(hub.id, rows), hub.model_dump(), labelled, task.reading_keys)
    return RowSource(key, lambda: read(hub, rows, labelled))


def labelled_rows(
    rows: datasets.Dataset, hub: HubLayout, labels: tuple[str, ...] | None, labelled: bool
) -> Iterator[Row]:
    """Yields each row's texts and label, with the hub's class ids mapped to the order of `labels`."""
    hub_classes = getattr(rows.features[hub.label], "names", labels or ())
    if labels and sorted(hub_classes) != sorted(labels):
        raise UserError(f"task.labels is {list(labels)}, but the classes of {hub.id} are {hub_classes}.")
    class_ids = {index: labels.index(name) for index, name in enumerate(hub_classes)} if labels else None
    for batch in rows.iter(batch_size=4096):
        for *texts, label in zip(*(batch[column] for column in (*hub.text, hub.label)), strict=True):
            value = class_ids.get(label) if class_ids else label
            if None in texts or (labelled and value is None):
                raise UserError(
                    f"task.hub: a row of {hub.id} has no text or no valid label: {texts}, {label}."
                )
            yield tuple(texts), value if labelled else None


def load_splits(
    name: str, config: str | None, cache_dir: Path, key: str, remedy: str
) -> datasets.DatasetDict:
    """Loads all the splits of a data set. `key` and `remedy` are for the message if it cannot be had."""
    refusal = None if Path(name).exists() else _refusal(name)
    # Left to find out for itself, `datasets` retries an unreachable hub for half a minute.
    was_offline = datasets.config.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = was_offline or refusal is not None
    datasets.logging.set_verbosity_error()
    try:
        return datasets.load_dataset(
            name, config, cache_dir=str(cache_dir / "datasets" / _folder_version(name))
        )
    except Exception as error:  # of `datasets`, its HTTP library, or a file format's reader
        if isinstance(error, RuntimeError) and "scripts" in str(error):
            raise UserError(
                f"{key}: the data set {name} is loaded by a script, and kdbench runs none. "
                f"Name a copy of it in Parquet files, or {remedy}."
            ) from error
        if Path(name).exists():
            cause = first_line(error.__cause__ or error)
            raise UnavailableError(f"{key}: cannot read the data set in {name} ({cause}).") from error
        cause = refusal or first_line(error)
        raise UnavailableError(
            f"{key}: cannot get the data set {name} from the Hugging Face hub ({cause}). "
            f"Check the connection, or {remedy}."
        ) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline


def rows_version(name: str, rows: datasets.Dataset) -> str:
    """Returns a key that changes whenever the rows may have."""
    return f"{rows._fingerprint}{_folder_version(name)}"


def _folder_version(name: str) -> str:
    """Returns a digest of the sizes and dates of a folder's files, or "" for the hub.

    `datasets` knows a folder by its card alone, and would give its old rows again.
    """
    files = [(str(file), file.stat()) for file in sorted(Path(name).rglob("*")) if file.is_file()]
    versions = [(path, stat.st_size, stat.st_mtime_ns) for path, stat in files]
    return digest_values(versions)[:16] if versions else ""


@cache
def _refusal(name: str) -> str | None:
    """Returns why the hub will not serve a data set, or None if it will."""
    try:
        HfApi().dataset_info(name, timeout=10)
    except Exception as error:  # the HTTP library's errors have no common base with the hub's
        return first_line(error)
    return None
