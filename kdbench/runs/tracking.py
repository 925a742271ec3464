"""Mirrors a run in Weights & Biases. The store is the truth, so trouble here never fails a run."""

import os
import shlex
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import requests
from pydantic import AfterValidator

from kdbench.console import log
from kdbench.errors import UserError, first_line
from kdbench.files import write_text
from kdbench.schema import Schema

Mode = Literal["online", "offline", "disabled"]

_SECONDS_TO_REACH = 3
_SECONDS_TO_WAIT = 30


def _project_name(name: str) -> str:
    if not 0 < len(name) <= 128 or set(name) & set("/\\#?%:"):
        raise ValueError("should have 1 to 128 characters, and none of / \\ # ? % :")
    return name


class TrackingConfig(Schema):
    mode: Literal["auto"] | Mode = "auto"
    project: Annotated[str, AfterValidator(_project_name)] = "kdbench"
    entity: str | None = None


class Tracker:
    """One W&B run. It keeps its id when the run resumes."""

    def __init__(self, config: TrackingConfig, output_dir: Path, folder: Path, /, **details: Any) -> None:
        """`folder` is the run's, or the sweep's. `details` go to `wandb.init`."""
        self._run: Any = None
        self.id: str | None = None
        self.mode: Mode = "disabled"
        with self._shielded():
            self.mode = choose_mode(config.mode, output_dir)
            if self.mode != "disabled":
                self.id = _lasting_id(folder)
                self._run = _wandb(output_dir).init(
                    id=self.id,
                    mode=self.mode,
                    resume="allow" if self.mode == "online" else None,
                    project=config.project,
                    entity=config.entity,
                    dir=output_dir,
                    reinit="create_new",  # leaves alone a run that the calling program has open
                    settings={
                        "silent": True,
                        "console": "off",
                        "init_timeout": _SECONDS_TO_WAIT,
                        "finish_timeout": _SECONDS_TO_WAIT,
                    },
                    **details,
                )
                # W&B's own step starts again at 0 when a run resumes offline.
                self._run.define_metric("*", step_metric="step")

    def log(self, record: Mapping[str, Any]) -> None:
        if self._run is not None:
            with self._shielded():
                self._run.log(dict(record))

    def log_media(self, make: Callable[[Any], Mapping[str, Any]]) -> None:
        """`make` takes the wandb module, and gives tables and images."""
        if self._run is not None:
            with self._shielded():
                self._run.log(dict(make(sys.modules["wandb"])))

    def replay(self, records: list[dict[str, Any]]) -> None:
        """The curve up to a checkpoint. An offline file may hold nothing after a kill."""
        if self.mode == "offline":
            for record in records:
                self.log(record)

    def finish(self, summary: Mapping[str, Any] | None) -> bool:
        """`summary` is None if the run did not finish. Gives whether W&B has taken all of it."""
        if self._run is not None:
            with self._shielded():
                self._run.summary.update(flatten(summary or {}, "/"))
                self._run.finish(exit_code=int(summary is None))
        is_whole, self._run = self._run is not None, None
        return is_whole

    @contextmanager
    def _shielded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            log.warning(f"W&B failed ({first_line(error)}). The run goes on, and its files hold everything.")


@cache
def choose_mode(requested: Literal["auto"] | Mode, output_dir: Path) -> Mode:
    """Never prompts, and waits a few seconds at most."""
    wish = os.getenv("WANDB_MODE") if requested == "auto" else requested
    if wish in ("offline", "disabled"):
        return "offline" if wish == "offline" else "disabled"
    obstacle = _obstacle(output_dir)
    if obstacle and requested == "online":
        raise UserError(f"wandb.mode=online, but {obstacle}. Mend that, or set wandb.mode=offline.")
    return "offline" if obstacle else "online"


def logged_in_wandb(output_dir: Path, advice: str) -> Any:
    """The wandb module, for what only a server can do."""
    wish = os.getenv("WANDB_MODE")
    if obstacle := f"WANDB_MODE is {wish}" if wish in ("offline", "disabled") else _obstacle(output_dir):
        raise UserError(f"this needs W&B's server, but {obstacle}. {advice}")
    return _wandb(output_dir)


def sync_advice(output_dir: Path) -> str:
    runs = f"{shlex.quote(str(output_dir / 'wandb'))}/offline-run-*"
    return f"W&B is offline. To upload the runs later: wandb login && wandb sync {runs}"


def group_name(sweep_name: str, sweep_id: str) -> str:
    return f"{sweep_name}-{sweep_id[:8]}"


def plain_key(key: str) -> str:
    """W&B's panels read a dot as a step into a nested value."""
    return key.replace(".", "_")


def flatten(nested: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping) and value:
            flat |= {f"{key}{separator}{inner}": item for inner, item in flatten(value, separator).items()}
        else:
            flat[key] = value
    return flat


def _obstacle(output_dir: Path) -> str | None:
    wandb = _wandb(output_dir)
    settings = wandb.setup().settings
    try:
        if not wandb.login(prompt=False, verify=False):
            return "you are not logged in (run `wandb login`)"
        requests.head(settings.base_url, timeout=_SECONDS_TO_REACH)
    except requests.RequestException:
        return f"{settings.base_url} does not answer"
    except wandb.Error as error:
        return f"W&B refuses the login ({first_line(error)})"
    return None


def _wandb(output_dir: Path) -> Any:
    """Imported late: it takes a second, and a machine that only trains need not have it."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    os.environ.setdefault("WANDB_CACHE_DIR", str(output_dir / "cache" / "wandb"))
    os.environ.setdefault("WANDB_DATA_DIR", str(output_dir / "wandb" / "data"))  # tables wait here for a sync
    import wandb

    return wandb


def _lasting_id(folder: Path) -> str:
    """A forced run starts in an empty folder, so it gets a W&B run of its own."""
    path = folder / "wandb_id.txt"
    if not path.exists():
        write_text(path, f"{folder.name}-{uuid.uuid4().hex[:6]}")
    return path.read_text(encoding="utf-8")
