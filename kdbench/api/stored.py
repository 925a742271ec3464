"""A finished run, as Python code sees it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from kdbench.cli.flags import absolute, default_output_dir
from kdbench.errors import UserError, did_you_mean, first_line, storage_problem
from kdbench.runs.restoring import restore_command
from kdbench.runs.store import RunFolder, Store, dev_score
from kdbench.runs.term_files import term_file

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

PathName = str | os.PathLike[str]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Run:
    """A finished run: its scores, its config, and where its files are."""

    id: str
    metrics: dict[str, dict[str, float]]  # by split and then by name, as fractions
    config: dict[str, Any] = field(repr=False)  # resolved, as in config.yaml
    folder: Path = field(repr=False)
    result: dict[str, Any] = field(repr=False)  # all of result.json

    @property
    def score(self) -> float:
        """Its primary metric on dev."""
        return dev_score(self.result)

    @property
    def model_dir(self) -> Path | None:
        """Its Hugging Face folder, or None if `keep` has removed that."""
        model = RunFolder(self.folder).model
        return model if model.is_dir() else None

    def curve(self) -> "DataFrame":
        """Returns a row for each step at which training logged or scored."""
        import pandas

        path, by_step = RunFolder(self.folder).curve, dict[int, dict[str, float]]()
        try:
            for record in map(json.loads, path.read_bytes().splitlines()):
                by_step.setdefault(record["step"], {}).update(record)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise self._damaged(path) from error
        return pandas.DataFrame(list(by_step.values()))

    def predictions(self, split: str = "dev") -> "DataFrame":
        """Returns a row for each example of a scored split, with the teacher's answers if it had one."""
        from pyarrow import parquet

        if split not in self.metrics:
            hint = did_you_mean(split, self.metrics) or f" Choose from {', '.join(self.metrics)}."
            raise UserError(f"run {self.id} has scored no split {split}.{hint}")
        folder = RunFolder(self.folder)
        if folder.has_changed(path := folder.predictions(split), self.result):
            raise self._damaged(path)
        try:
            with parquet.ParquetFile(path) as file:
                return file.read().to_pandas()
        except (OSError, ValueError) as error:  # of an older run, which recorded no digest
            raise self._damaged(path) from error

    def term_parameters(self, term: str) -> "dict[str, Tensor]":
        """Returns the `state_dict` of a term that had `save_parameters=true`, on the CPU."""
        from safetensors.torch import load_file

        folder = RunFolder(self.folder)
        path = term_file(folder, term)
        if path.relative_to(self.folder).as_posix() not in self.result.get("file_digests", {}):
            raise UserError(
                f"run {self.id} has saved no term {term}. Train one with +terms.NAME.save_parameters=true."
            )
        if folder.has_changed(path, self.result):
            raise self._damaged(path)
        return load_file(path)

    def _damaged(self, path: Path) -> UserError:
        command = restore_command(Store(self.folder.parents[1]), self.result)
        return UserError(f"{path} is missing or damaged. Train the run again with: {command}")


def load_run(run: PathName, output_dir: PathName | None = None) -> Run:
    """Returns a finished run, named by its id, the start of that, or its folder."""
    with storage_errors():
        try:
            _, folder, result = store_at(output_dir).find(os.fspath(run))
        except UserError as error:
            raise UserError(str(error).replace("set --output-dir", "pass output_dir")) from error
        return read_run(folder, result)


def read_run(folder: RunFolder, result: dict[str, Any]) -> Run:
    try:
        config = dict(yaml.load(folder.config.read_bytes(), _LOADER))
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise UserError(
            f"{folder.config} cannot be read ({first_line(error)}). Train the run again with: "
            f"{restore_command(Store(folder.path.parents[1]), result)}"
        ) from error
    return Run(result["id"], result["metrics"], config, folder.path, result)


def store_at(output_dir: PathName | None) -> Store:
    """Returns that store, or by default the one that the commands use."""
    return Store(default_output_dir() if output_dir is None else absolute(os.fspath(output_dir)))


@contextmanager
def storage_errors() -> Iterator[None]:
    """Turns a full, read-only or forbidden folder into a `UserError`, as the commands do."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if (problem := storage_problem(error)) is None:
            raise
        raise UserError(problem) from error
