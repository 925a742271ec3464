"""A folder that `kdbench export` wrote: its record and its graphs. It imports no deep-learning library."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdbench.digests import digest_file
from kdbench.errors import UserError
from kdbench.runs.store import FORMAT, Result, RunFolder, Store

RECORD = "kdbench.json"
GRAPHS = {"ONNX": "onnx/model.onnx", "ONNX int8": "onnx/model_int8.onnx"}


@dataclass(frozen=True)
class ExportFolder(RunFolder):
    """An export, in the place of its run's folder. It has the model, and no predictions."""

    @property
    def model(self) -> Path:
        return self.path

    def result(self) -> Result | None:
        """Returns the result of the run that it was exported from, or None if it is no export."""
        result = self._record().get("result")
        if not isinstance(result, dict) or "id" not in result:
            return None
        if result.get("format", FORMAT) != FORMAT:
            raise UserError(f"{self.path} is from a newer kdbench. Upgrade kdbench.")
        return result

    def has_graph(self, name: str) -> bool:
        """Whether that one of `GRAPHS` is there as it was written. An older export recorded no digest."""
        path, recorded = self.path / GRAPHS[name], self._record().get("graph_digests", {}).get(GRAPHS[name])
        return path.is_file() and recorded in (None, digest_file(path))

    def _record(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / RECORD).read_bytes()))
        return {}


def default_folder(store: Store, result: Result) -> Path:
    return store.root / "exports" / str(result["id"])


def earlier_export(folder: Path) -> Result | None:
    """Returns the result of the run whose export `folder` holds, or None if it is new or empty.

    Raises UserError if it holds anything else.
    """
    result = ExportFolder(folder).result()
    if result is None and (folder.is_file() or (folder.is_dir() and any(folder.iterdir()))):
        raise _taken(folder)
    return result


def check_free(folder: Path, run_id: str) -> None:
    """Raises UserError if `folder` holds anything but an earlier export of that run."""
    if (result := earlier_export(folder)) and result["id"] != run_id:
        raise _taken(folder)


def _taken(folder: Path) -> UserError:
    return UserError(f"--out: {folder} already holds something else. Name a new or an empty folder.")


def find_model(store: Store, name: str) -> tuple[Store, RunFolder, Result]:
    """Finds an export by its folder, or else a finished run as `Store.find` does."""
    folder = ExportFolder(Path(name).expanduser().resolve())
    if not name or not (folder.path / RECORD).is_file():
        return store.find(name)
    if (result := folder.result()) is None or not result.keys() >= {"data", "max_length", "weights_digest"}:
        raise UserError(f"{folder.path / RECORD} is damaged. Copy the folder again, or export its run again.")
    return store, folder, result


def find_graph(found: tuple[Store, RunFolder, Result], int8: bool) -> tuple[ExportFolder, Path]:
    """Returns the export of what `find_model` found, and its graph. A run's is in the default folder."""
    store, folder, result = found
    name, flag = ("ONNX int8", "--int8") if int8 else ("ONNX", "--onnx")
    if isinstance(folder, ExportFolder):
        export, words = folder, [result["id"], flag, "--out", str(folder.path)]
    else:
        export, words = ExportFolder(default_folder(store, result)), [str(folder.path), flag]
    command = shlex.join(["kdbench", "export", *words])
    if not export.has_graph(name):
        raise UserError(f"{flag}: {export.path} has no whole {GRAPHS[name]}. Make it with: {command}")
    if (export.result() or {}).get("weights_digest") != result["weights_digest"]:
        raise UserError(f"{flag}: {export.path} has other weights than the run. Renew it with: {command}")
    return export, export.path / GRAPHS[name]
