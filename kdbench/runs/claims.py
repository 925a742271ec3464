"""One process at a time works on a run, also across machines whose file system has no shared locks."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import SoftFileLease, Timeout

from kdbench.console import log

# A dead owner on this machine is noticed at once, and one elsewhere after this long without a heartbeat.
LEASE_SECONDS = 120.0


class ClaimedError(Exception):
    """Another process has the run."""


@dataclass(frozen=True)
class Claim:
    path: Path

    @contextmanager
    def held(self, wait: bool = True) -> Iterator[SoftFileLease]:
        lease = self._lease()
        try:
            lease.acquire(timeout=0.3)  # long enough to take a dead owner's place
        except Timeout:
            if not wait:
                raise ClaimedError from None
            log.info(f"Waiting for {self.owner() or 'another process'}, which holds {self.path.stem}")
            lease.acquire(poll_interval=0.5)
        try:
            yield lease
        finally:
            lease.release()

    def owner(self) -> str | None:
        """Who holds it, if they seem to be alive."""
        with suppress(OSError):
            is_fresh = time.time() - self.path.stat().st_mtime < LEASE_SECONDS
            if is_fresh and (owner := self._lease().owner):
                if owner.hostname == socket.gethostname():
                    with suppress(PermissionError):
                        os.kill(owner.pid, 0)
                return f"process {owner.pid} on {owner.hostname}"
        return None

    def _lease(self) -> SoftFileLease:
        return SoftFileLease(self.path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 10)


def require_held(lease: SoftFileLease) -> None:
    """A process that was suspended for long may have lost its run, and must then write no more."""
    if lease.compromise is not None:
        raise ClaimedError
