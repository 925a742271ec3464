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
from kdbench.runs.wandb_folders import id_file, leave_for_sync, offline_logs, skip_at_sync, was_refused
from kdbench.schema import Schema

Mode = Literal["online", "offline", "disabled"]

_SECONDS_TO_REACH = 3
_SECONDS_TO_VERIFY = 10
_SECONDS_TO_START: float = 30
_SECONDS_TO_FINISH: float = 30
_DELETED = "previously created and deleted"  # in the server's refusal of a deleted run's id


def _project_name(name: str) -> str:
    if not 0 < len(name) <= 128 or set(name) & set("/\\#?%:"):
        raise ValueError("should have 1 to 128 characters, and none of / \\ # ? % :")
    return name


class TrackingConfig(Schema):
    """The `wandb` keys of the config."""

    mode: Literal["auto"] | Mode = "auto"
    project: Annotated[str, AfterValidator(_project_name)] = "kdbench"
    entity: str | None = None


class Tracker:
    """One W&B run. It keeps its id when the run resumes, and logs offline if it cannot start online."""

    def __init__(self, config: TrackingConfig, output_dir: Path, folder: Path, /, **details: Any) -> None:
        """Starts or resumes the W&B run.

        `folder` is the run's, or the sweep's. `details` go to `wandb.init`.
        """
        self._config, self._output_dir, self._folder, self._details = config, output_dir, folder, details
        self._run: Any = None
        self._has_failed = False
        self._earlier_logs: list[Path] = []
        self.id: str | None = None
        self.mode: Mode = "disabled"
        with self._shielded():
            self._start()

    def log(self, record: Mapping[str, Any]) -> None:
        self.log_media(lambda _: record)

    def log_media(self, make: Callable[[Any], Mapping[str, Any]]) -> None:
        """Logs the tables and images that `make` returns, given the wandb module."""
        if self._run is not None and not self._has_failed:
            with self._shielded():
                self._run.log(dict(make(sys.modules["wandb"])))

    def replay(self, records: list[dict[str, Any]]) -> None:
        """Logs what W&B lacks of the curve up to a checkpoint. A kill loses what it had not yet sent."""
        if self._run is None or not records:
            return
        with self._shielded():
            latest = dict(self._run.summary)  # the server's last value of each key; empty offline
            for record in records:
                if record["step"] >= latest.get("step", 0) and not record.items() <= latest.items():
                    self.log(record)

    def finish(self, summary: Mapping[str, Any] | None) -> bool:
        """Ends the W&B run, and returns whether W&B has taken all of it.

        `summary` is None if the run did not finish.
        """
        run, self._run = self._run, None
        if run is None:
            return False
        with self._shielded():
            run.summary.update(flatten(summary or {}, "/"))
        with self._shielded():
            self._close(run, exit_code=int(summary is None))
            if summary is not None and not self._has_failed:
                # This start holds all that they do. Uploaded, they would repeat it and mark the run failed.
                for earlier in self._earlier_logs:
                    skip_at_sync(earlier)
        return not self._has_failed

    def _start(self) -> None:
        try:
            mode = choose_mode(self._config.mode, self._output_dir)
        except UserError:  # the launching machine could log online, but this node cannot
            log.warning("wandb.mode=online, but this machine cannot log online. It logs offline.")
            mode = "offline"
        if mode == "disabled":
            return
        # A forced run starts in an empty folder, so it gets a W&B run of its own.
        if id_file(self._folder).exists():
            self.id = id_file(self._folder).read_text("utf-8")
            self._earlier_logs = offline_logs(self._output_dir, self.id)
        else:
            self._draw_id()
        if mode == "online":
            try:
                self._init_online()
            except Exception as error:
                log.warning(f"W&B did not start online ({first_line(error)}). It logs offline.")
        if self._run is None:
            self._init("offline")
        # W&B's own step starts again at 0 when a run resumes offline.
        self._run.define_metric("*", step_metric="step")

    def _draw_id(self) -> None:
        self.id = f"{self._folder.name}-{uuid.uuid4().hex[:6]}"
        write_text(id_file(self._folder), self.id)

    def _init_online(self) -> None:
        try:
            self._init("online")
        except Exception as error:
            if _DELETED not in str(error):
                raise
            log.info(f"The W&B run {self.id} was deleted, so this one gets a new id.")
            self._draw_id()
            self._init("online")

    def _init(self, mode: Mode) -> None:
        wandb = _wandb(self._output_dir)
        try:
            self._run = wandb.init(
                id=self.id,
                mode=mode,
                resume="allow" if mode == "online" else None,
                project=self._config.project,
                entity=self._config.entity,
                dir=self._output_dir,
                reinit="create_new",  # leaves alone a run that the calling program has open
                settings={
                    "silent": True,
                    "console": "off",
                    "init_timeout": _SECONDS_TO_START,
                    "finish_timeout": _SECONDS_TO_FINISH,
                    "finish_timeout_raises": True,
                },
                **self._details,
            )
        except wandb.Error:
            # W&B's service would hold on to the id, and refuse it to the next start as in use.
            wandb.setup().ensure_service().inform_finish(self.id)
            raise
        self.mode = mode

    def _close(self, run: Any, exit_code: int) -> None:
        """Finishes `run`, and leaves what the server did not take for `wandb sync`."""
        start, internal_log = Path(run.settings.sync_dir), Path(run.settings.log_internal)
        try:
            run.finish(exit_code=exit_code)
            trouble = "refused" if self.mode == "online" and was_refused(internal_log) else None
        except TimeoutError:
            if self.mode != "online":
                raise
            trouble = "timed out on"
        if trouble:
            self._has_failed = True
            command = shlex.join(["wandb", "sync", str(leave_for_sync(start))])
            log.warning(f"W&B {trouble} some of this run's uploads. To send them later: {command}")

    @contextmanager
    def _shielded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                log.warning(
                    f"W&B failed ({first_line(error)}). The run goes on, and its files hold everything."
                )
            self._has_failed = True


@cache
def choose_mode(requested: Literal["auto"] | Mode, output_dir: Path) -> Mode:
    """Returns the mode in which this machine logs. It never prompts, and waits a few seconds at most."""
    preferred = os.getenv("WANDB_MODE") if requested == "auto" else requested
    if preferred in ("offline", "disabled"):
        return "offline" if preferred == "offline" else "disabled"
    obstacle = obstacle_to_online(output_dir)
    if obstacle and requested == "online":
        raise UserError(f"wandb.mode=online, but {obstacle}. Mend that, or set wandb.mode=offline.")
    return "offline" if obstacle else "online"


def obstacle_to_online(output_dir: Path) -> str | None:
    """Returns why this machine cannot log online, as a clause that can follow "but". None if it can."""
    if (mode := os.getenv("WANDB_MODE")) in ("offline", "disabled"):
        return f"WANDB_MODE is {mode}"
    try:
        wandb = _wandb(output_dir)
        settings = wandb.setup().settings
    except Exception as error:  # of a WANDB_ variable's value, or of W&B's service
        return f"W&B does not start ({first_line(error)})"
    if settings.mode in ("offline", "disabled"):
        return f"W&B's settings make it {settings.mode} (run `wandb online`)"
    try:
        if not wandb.login(prompt=False, verify=False):
            return "you are not logged in (run `wandb login`)"
        requests.head(settings.base_url, timeout=_SECONDS_TO_REACH)
        wandb.Api(timeout=_SECONDS_TO_VERIFY)  # tries the key, which a second `login` would not
    except requests.RequestException:
        return f"{settings.base_url} does not answer"
    except wandb.Error as error:
        return f"W&B does not confirm the login ({first_line(error)}; try `wandb login --relogin`)"
    return None


def logged_in_wandb(output_dir: Path, advice: str) -> Any:
    """Returns the wandb module, for what only a server can do. Raises if this machine cannot log online."""
    if obstacle := obstacle_to_online(output_dir):
        raise UserError(f"this needs W&B's server, but {obstacle}. {advice}")
    return _wandb(output_dir)


def sync_advice(output_dir: Path) -> str:
    """Returns the sentence that tells how to upload the offline runs.

    It has one sync a folder, since a file that W&B cannot read stops all the others of its sync.
    """
    runs = f"{shlex.quote(str(output_dir / 'wandb'))}/offline-run-*"
    return f'To upload them, run `wandb login` and then: for run in {runs}; do wandb sync "$run"; done'


def group_name(sweep_name: str, sweep_id: str) -> str:
    return f"{sweep_name}-{sweep_id[:8]}"


def plain_key(key: str) -> str:
    """Replaces a key's dots, which W&B's panels read as steps into a nested value."""
    return key.replace(".", "_")


def flatten(nested: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """Returns nested mappings as one dict, with their keys joined by `separator`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping) and value:
            flat |= {f"{key}{separator}{inner}": item for inner, item in flatten(value, separator).items()}
        else:
            flat[key] = value
    return flat


def _wandb(output_dir: Path) -> Any:
    """Imports and returns the wandb module, with its folders under `output_dir`.

    It is imported late: that takes a second, and a machine that only trains need not have it.
    """
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    os.environ.setdefault("WANDB_CACHE_DIR", str(output_dir / "cache" / "wandb"))
    os.environ.setdefault("WANDB_DATA_DIR", str(output_dir / "wandb" / "data"))  # tables wait here for a sync
    import wandb

    return wandb
