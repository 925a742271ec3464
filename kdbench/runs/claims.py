"""Leases that give a run to one process at a time, also across machines that have no shared locks."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import LeaseSettingsMismatch, SoftFileLease, Timeout

from kdbench.console import log
from kdbench.files import flush_to_disk

# A dead owner on this machine is noticed at once, and one elsewhere after this long without a heartbeat.
LEASE_SECONDS = 120.0
_HEARTBEATS_PER_LEASE = 10

# By lease file: its version, and since when this process has seen that. Callers that poll share it.
_observed: dict[Path, tuple[str, float]] = {}


class ClaimedError(Exception):
    """Raised when another process has the run."""


@dataclass(frozen=True)
class Claim:
    """An exclusive lease on a file, which its owner keeps alive with a heartbeat."""

    path: Path

    @contextmanager
    def held(self, wait: bool = True) -> Iterator[SoftFileLease]:
        """Holds the lease. If another process has it, this waits, or without `wait` raises `ClaimedError`."""
        lease, has_said = self._lease(), False
        while not self._acquire(lease):
            if not wait:
                raise ClaimedError
            if not has_said:
                log.info(f"Waiting for {self.owner() or 'another process'}, which holds {self.path.stem}")
                has_said = True
            time.sleep(0.3)
        try:
            with suppress(OSError):  # else NFS shows other machines an empty file until the first heartbeat
                flush_to_disk(self.path)
            yield lease
        finally:
            lease.release()

    def owner(self) -> str | None:
        """Names the process that holds it, or returns None unless that seems to be alive."""
        with suppress(OSError):
            if self._is_recent() and (owner := self._lease().owner):
                if owner.hostname == socket.gethostname():
                    with suppress(PermissionError):
                        os.kill(owner.pid, 0)
                return f"process {owner.pid} on {owner.hostname}"
        return None

    def _acquire(self, lease: SoftFileLease) -> bool:
        while True:
            with suppress(Timeout, LeaseSettingsMismatch):
                lease.acquire(timeout=0.3)  # long enough to take a dead owner's place
                _observed.pop(self.path, None)
                return True
            if not self._remove_if_abandoned():
                return False

    def _remove_if_abandoned(self) -> bool:
        """Removes a lease file that has stopped changing, and returns whether to try again.

        filelock never takes over an empty file, which is what a crash or a full disk leaves.
        """
        with suppress(FileNotFoundError):
            version, patience = self._version(), self._patience()
            if _observed.get(self.path, ("",))[0] != version:
                _observed[self.path] = version, time.monotonic()
            if (overdue := time.monotonic() - _observed[self.path][1] - patience) < 0:
                return False
            # One waiter at a time, or the second would remove the lease that the first has just taken.
            turn = self.path.with_name(f"{self.path.name}.{version}.removing")
            try:
                turn.touch(exist_ok=overdue > LEASE_SECONDS)  # by then, its creator has died too
            except FileExistsError:
                return False
            try:
                if self._version() == version:
                    self.path.unlink()
            finally:
                turn.unlink(missing_ok=True)
            return True
        return False

    def _patience(self) -> float:
        """Returns the seconds for which the file must stay unchanged to count as abandoned.

        An odd date alone may come from another machine's clock.
        """
        heartbeat, owner = LEASE_SECONDS / _HEARTBEATS_PER_LEASE, self._lease().owner
        if owner is None:
            return 1.25 * heartbeat if self._is_recent() else 0
        return LEASE_SECONDS if self._is_recent() else 2 * heartbeat

    def _is_recent(self) -> bool:
        return abs(time.time() - self.path.lstat().st_mtime) < LEASE_SECONDS

    def _version(self) -> str:
        stat = self.path.lstat()
        return f"{stat.st_ino}-{stat.st_mtime_ns}"

    def _lease(self) -> SoftFileLease:
        heartbeat = LEASE_SECONDS / _HEARTBEATS_PER_LEASE
        return SoftFileLease(self.path, lease_duration=LEASE_SECONDS, heartbeat_interval=heartbeat)


def require_held(lease: SoftFileLease) -> None:
    """Raises `ClaimedError` if the lease is lost.

    A process that was suspended for long may have lost its run, and must then write no more.
    """
    if lease.compromise is not None:
        raise ClaimedError
