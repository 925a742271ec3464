"""The folders in which W&B keeps each start of a run, and which of them `wandb sync` has yet to upload."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# W&B raises nothing when the server refuses a part of a run. It only logs it.
_REFUSAL = re.compile(
    rb'"level":"ERROR[^"]*","msg":"[^"]*(?:failed to upload|failed to log artifact|CreateRunFiles)'
)


def id_file(folder: Path) -> Path:
    """Returns the file in a run's or a sweep's folder that holds the id of its W&B run."""
    return folder / "wandb_id.txt"


def offline_logs(output_dir: Path, wandb_id: str) -> list[Path]:
    """Returns the `.wandb` file of each offline start of one run."""
    return list(output_dir.glob(f"wandb/offline-run-*-{wandb_id}*/run-{wandb_id}.wandb"))


def count_unsynced(output_dir: Path, folders: Iterable[Path]) -> int:
    """Counts the folders, of runs and sweeps, whose W&B run waits for `wandb sync`."""
    logs = output_dir.glob("wandb/offline-run-*/run-*.wandb")
    waiting = {path.stem.removeprefix("run-") for path in logs if not _marker(path).exists()}
    count = 0
    for folder in folders if waiting else ():
        with suppress(OSError):
            count += id_file(folder).read_text("utf-8") in waiting
    return count


def skip_at_sync(log: Path) -> None:
    """Makes `wandb sync` pass over a start, as it does over one that it has uploaded."""
    _marker(log).touch()


def was_refused(internal_log: Path) -> bool:
    """Whether an online start's log tells of data that the server did not take."""
    return internal_log.exists() and bool(_REFUSAL.search(internal_log.read_bytes()))


def leave_for_sync(start: Path) -> Path:
    """Renames the folder of an online W&B run as an offline one, which is what `wandb sync` looks for."""
    return start.rename(start.with_name(f"offline-{start.name}"))


def _marker(log: Path) -> Path:
    return log.with_suffix(".wandb.synced")
