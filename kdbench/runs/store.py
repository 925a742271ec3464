"""The folders under `output_dir`. docs/runs.md describes their formats."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kdbench.digests import digest_file
from kdbench.errors import UserError
from kdbench.files import flush_to_disk, write_json
from kdbench.runs.claims import Claim

FORMAT = 1
Result = dict[str, Any]

_LONGEST_RECORD = 8192  # bytes
_ESSENTIALS = {"format", "id", "metrics", "primary_metric", "finished", "term_sources"}


@dataclass(frozen=True)
class RunFolder:
    """One run's folder: the paths in it, and its records."""

    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def curve(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def analysis(self) -> Path:
        return self.path / "analysis.json"

    def predictions(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.parquet"

    def saved_steps(self) -> list[Path]:
        """Returns its checkpoints, the newest first."""
        return sorted(self.checkpoints.glob("step-*.pt"), reverse=True)

    def file_digests(self) -> dict[str, str]:
        """Returns the digests of its model's and its predictions' files, by their paths in the folder."""
        files = sorted(file for name in ("model", "predictions") for file in self.path.glob(f"{name}/[!.]*"))
        return {file.relative_to(self.path).as_posix(): digest_file(file) for file in files if file.is_file()}

    def has_changed(self, file: Path, result: Result) -> bool:
        """Whether `file` is gone, or differs from its recorded digest, which an older run lacks."""
        recorded = result.get("file_digests", {}).get(file.relative_to(self.path).as_posix())
        try:
            return not file.is_file() or (recorded is not None and digest_file(file) != recorded)
        except OSError:
            return True

    def result(self) -> Result | None:
        """Returns the contents of result.json, or None unless the run has finished and that is whole."""
        path = self.path / "result.json"
        try:
            result = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        if isinstance(result, dict) and result.get("format", FORMAT) != FORMAT:
            raise UserError(f"{path} has format {result['format']}, from a newer kdbench. Upgrade kdbench.")
        return result if isinstance(result, dict) and result.keys() >= _ESSENTIALS else None

    def failure(self) -> dict[str, Any] | None:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / "failure.json").read_bytes()))
        return None

    def progress(self) -> float:
        """Returns the share of its steps that it had taken at the last line of metrics.jsonl."""
        with (
            suppress(OSError, ValueError, KeyError, IndexError),
            self.curve.open("rb") as file,
        ):
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_RECORD))
            return float(json.loads(file.read().split(b"\n")[-2])["progress"])
        return 0

    def finish(self, result: Result) -> None:
        """Writes the result, which is what marks a run as finished, once all else is on disk."""
        for file in self.model.rglob("*"):
            if file.is_file():
                flush_to_disk(file)
        write_json(self.path / "result.json", {"format": FORMAT, **result})
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def fail(self, failure: dict[str, Any]) -> None:
        write_json(self.path / "failure.json", {"format": FORMAT, **failure})


@dataclass(frozen=True)
class Store:
    """An output folder, with its runs, sweeps, caches and locks."""

    root: Path

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.root / "runs" / run_id)

    def find(self, name: str) -> tuple["Store", RunFolder, Result]:
        """Finds a finished run by its id, the start of that, or its folder.

        It returns the store that holds the run, its folder and its result.
        """
        path = Path(name).expanduser()
        if name and path.is_dir():
            path = path.resolve()
            matches = [path.parent if path.name == "model" else path]
        else:
            matches = [run.path for run in self.runs() if name and run.path.name.startswith(name)]
        if not matches:
            raise UserError(
                f"{name} is no folder, and no run in {self.root}. Name a run by its id or its folder, "
                "or set --output-dir."
            )
        if len(matches) > 1:
            raise UserError(f"{name} is the start of {len(matches)} runs' ids. Give more of it.")
        folder = RunFolder(matches[0])
        if (result := folder.result()) is None:
            raise UserError(f"{folder.path} is no finished run: it has no whole result.json.")
        is_stored = folder.path.parent.name == "runs"
        return Store(folder.path.parents[1]) if is_stored else self, folder, result

    def runs(self) -> list[RunFolder]:
        return [RunFolder(path) for path in sorted(self.root.glob("runs/*")) if path.is_dir()]

    def sweep(self, sweep_id: str) -> Path:
        return self.root / "sweeps" / sweep_id

    def replaced(self, run_id: str) -> Path:
        """Returns where a finished attempt is kept while the run is trained again."""
        return self.root / "replaced" / run_id

    def claim(self, run_id: str) -> Claim:
        return Claim(self.root / "locks" / f"{run_id}.claim")

    def start(self, run_id: str) -> None:
        """Readies a claimed run's folder. A finished attempt is kept aside until `discard_replaced`."""
        folder = self.run(run_id).path
        if (folder / "result.json").exists():
            self.discard_replaced(run_id)
            self.replaced(run_id).parent.mkdir(exist_ok=True)
            folder.rename(self.replaced(run_id))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "failure.json").unlink(missing_ok=True)

    def discard_replaced(self, run_id: str) -> None:
        shutil.rmtree(self.replaced(run_id), ignore_errors=True)


def dev_score(result: Result) -> float:
    """Returns the primary metric on dev, by which runs are ranked."""
    return float(result["metrics"]["dev"][result["primary_metric"]])


def now() -> str:
    return datetime.now(UTC).isoformat()


def has_teacher_model(result: Result) -> bool:
    """Whether a model taught the run. A teacher that is a table's columns is recorded with no layers."""
    return bool(result.get("teacher", {}).get("layers"))
