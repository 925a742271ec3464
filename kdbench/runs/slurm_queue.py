"""Which runs are with SLURM. It needs no accounting database: `squeue` and our own records tell."""

import getpass
import json
import re
import subprocess
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kdbench.errors import UserError, first_line
from kdbench.files import write_json
from kdbench.runs.store import Store

_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_SECONDS_TO_ANSWER = 120

Place = tuple[str, int]  # a submission's job name, and an index in its array


@dataclass(frozen=True)
class QueueEntry:
    job_id: str
    state: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


def slurm(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER)
    except FileNotFoundError:
        raise UserError(
            f"hardware=slurm: there is no {command[0]} on this machine. Run the command on the cluster's "
            "login node, or use hardware=local."
        ) from None
    except subprocess.TimeoutExpired as error:
        raise UserError(f"hardware=slurm: {first_line(error)}.") from error
    if done.returncode:
        raise UserError(f"hardware=slurm: {command[0]} says: {' '.join(done.stderr.split())[:400]}")
    return done.stdout


def read_queue() -> dict[Place, QueueEntry]:
    """This user's jobs, and for some minutes those that have ended."""
    listing = slurm(
        "squeue",
        "--noheader",
        "--array",
        "--all",
        "--states=all",
        f"--user={getpass.getuser()}",
        "--format=%K|%i|%T|%r|%j",
    )
    rows = (line.split("|", 4) for line in listing.splitlines())
    return {
        (row[4], int(row[0]) if row[0].isdigit() else 0): QueueEntry(*row[1:4])
        for row in rows
        if len(row) == 5
    }


@dataclass(frozen=True)
class Submissions:
    store: Store

    @property
    def folder(self) -> Path:
        return self.store.root / "locks" / "slurm"

    def announce(self, keys: Sequence[Sequence[str]]) -> str:
        """Records each array index's work under a new job name: before sbatch, so that none is unknown."""
        name = f"kdbench-{uuid.uuid4().hex[:10]}"
        write_json(self.folder / f"{name}.json", keys)
        return name

    def active(self, queue: dict[Place, QueueEntry]) -> dict[str, Place]:
        """By key, the jobs that are queued or running."""
        found: dict[str, Place] = {}
        for name in {
            name for (name, _), entry in queue.items() if not entry.has_ended and name.startswith("kdbench-")
        }:
            with suppress(OSError, ValueError):
                for index, keys in enumerate(json.loads((self.folder / f"{name}.json").read_bytes())):
                    if (name, index) in queue and not queue[name, index].has_ended:
                        found |= dict.fromkeys(keys, (name, index))
        return found


def keys_with_slurm(store: Store) -> set[str]:
    if (submissions := Submissions(store)).folder.exists():
        with suppress(UserError):  # the store may be read away from its cluster
            return set(submissions.active(read_queue()))
    return set()


def is_passing(error: BaseException) -> bool:
    """Whether it says that the controller is busy or away."""
    return bool(re.search(r"timed out|Unable to contact|temporarily unavailable|try again", str(error), re.I))
