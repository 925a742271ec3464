"""Finds the models and the data of a sweep, each once. A dry run goes on without those it cannot get."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from kdbench.digests import digest_values
from kdbench.errors import UnavailableError, UserError
from kdbench.models.blueprint import Blueprint, read_blueprint
from kdbench.models.sources import ModelSource, pin
from kdbench.tasks.config import DataSpec
from kdbench.tasks.data import TaskData, load_task

Found = TypeVar("Found")


@dataclass
class Inputs:
    cache_dir: Path
    dry_run: bool
    skipped: list[str] = field(default_factory=list)  # the checks that a dry run could not make
    _found: dict[Hashable, Any] = field(default_factory=dict)

    def model(self, checkpoint: str, revision: str | None, key: str) -> tuple[ModelSource, Blueprint | None]:
        blueprint = self._once(
            (checkpoint, revision),
            lambda: read_blueprint(pin(checkpoint, revision, key), key),
            f"the layers, tokenizer and head of {checkpoint}",
        )
        if blueprint is None:
            return ModelSource(
                checkpoint=checkpoint, folder=Path(), version=f"{checkpoint}@{revision}", on_hub=True
            ), None
        return blueprint.source, blueprint

    def data(self, spec: DataSpec) -> tuple[str, TaskData | None]:
        """The digest of the rows, and the rows."""
        if spec.data_dir is not None and not spec.task.files.bundled and not spec.data_dir.is_dir():
            raise UserError(
                f"data_dir: {spec.data_dir} is not a folder. Set data_dir (or KDBENCH_DATA) to the folder "
                f"that holds {spec.task.files.folder}/, or to null for the Hugging Face hub."
            )
        key = spec.model_dump_json()
        data = self._once(key, lambda: load_task(spec, self.cache_dir), f"the rows of {spec.task.name}")
        return data.digest if data else digest_values(key), data

    def _once(self, key: Hashable, find: Callable[[], Found], check: str) -> Found | None:
        if key not in self._found:
            try:
                self._found[key] = find()
            except UnavailableError as error:
                if not self.dry_run:
                    raise
                self._found[key] = None
                self.skipped.append(f"{check} ({error})")
        found: Found | None = self._found[key]
        return found
