"""Finds the model that a name stands for: a run, a folder or a hub id. It does not import torch."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kdbench.errors import UnavailableError, UserError
from kdbench.models.sources import ModelSource, local_source, pin, weight_files
from kdbench.runs.restoring import restore_command
from kdbench.runs.store import Result, RunFolder, Store
from kdbench.shipping.export_folder import ExportFolder
from kdbench.tasks.config import DataSpec, TaskConfig
from kdbench.tasks.kinds.answers.base import AnswerForm
from kdbench.tasks.kinds.answers.catalog import form_of_model


@dataclass(frozen=True)
class NamedModel:
    """A model that the user named, pinned to one version of its files."""

    key: str  # the argument that named it, for messages
    source: ModelSource
    run: tuple[Store, RunFolder, Result] | None = None  # as `Store.find` gives it

    @property
    def name(self) -> str:
        return f"run {self.run[2]['id']}" if self.run else self.source.checkpoint

    @property
    def task(self) -> TaskConfig | None:
        """The task that it was trained on, which only a run or an export records."""
        result = self.run[2] if self.run else ExportFolder(self.source.folder).result()
        return DataSpec.model_validate(result["data"]).task if result and "data" in result else None

    @property
    def form(self) -> AnswerForm:
        """The form of its answers, which reads its tables."""
        return form_of_model(self._config)

    @property
    def output_names(self) -> tuple[str, ...]:
        """Its outputs' names, in their order."""
        names = self._config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        return tuple(str(names[index]) for index in sorted(names, key=lambda index: (len(index), index)))

    @cached_property
    def _config(self) -> dict[str, Any]:
        """Its config.json. Loading the model refuses one that cannot be read."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.source.folder / "config.json").read_bytes()))
        return {}

    def refusal(self, what: str) -> UserError:
        """Returns an error whose message goes on with `what` after the model's name."""
        return UserError(f"{self.key}: {self.name} {what}")


def find_model(name: str, store: Store, key: str) -> NamedModel:
    """Finds a run by its id, the start of that or its folder, or else a Hugging Face folder or a hub id.

    It fetches no weights. `key` is the argument that gave the name, for messages.
    """
    if not name:
        raise UserError(f"{key} is empty. Name a run, a model's folder or a hub id.")
    path = Path(name).expanduser()
    runs = [run.path for run in store.runs() if run.path.name.startswith(name)]
    if path.is_dir() and (others := [run for run in runs if run.resolve() != path.resolve()]):
        raise UserError(
            f"{key}: {name} is both a folder here and the start of the run {others[0].name}. Write "
            f"{shlex.quote(f'./{name}')} for the folder, or {shlex.quote(str(others[0]))} for the run."
        )
    if runs or _is_run(path.resolve()):
        return _stored(store.find(name), key)
    try:
        return NamedModel(key, pin(name, None, key))
    except UnavailableError as error:
        if "/" in name:
            raise
        raise UnavailableError(f"{error} If it is a run outside {store.root}, set --output-dir.") from error


def _is_run(folder: Path) -> bool:
    """Whether it is a run's folder, finished or not, or the model in a finished one."""
    if folder.name == "model":
        return RunFolder(folder.parent).result() is not None
    has_records = RunFolder(folder).config.is_file() or (folder / "result.json").is_file()
    return has_records and not (folder / "config.json").exists()


def _stored(run: tuple[Store, RunFolder, Result], key: str) -> NamedModel:
    store, folder, result = run
    if not weight_files(folder.model):
        raise UserError(
            f"{key}: run {result['id']} no longer has its weights. "
            f"Train it again with: {restore_command(store, result)}"
        )
    return NamedModel(key, local_source(folder.model, str(folder.model)), run)
