"""Where the ranks of a run find each other: a key-value store of torch.distributed."""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from torch import distributed as dist

from kdbench.errors import UserError

LOOPBACK = "127.0.0.1"
SECONDS_BETWEEN_LOOKS = 0.02
SECONDS_TO_ARRIVE = 900  # importing PyTorch from a cluster's file system can take minutes


@dataclass(frozen=True)
class Meeting:
    """The address of a store, and a section of it. Within one machine it is a file, and needs no port."""

    host: str  # or the file's path
    port: int | None = None
    on_loopback: bool = True  # all the ranks are on one machine
    section: str = "kdbench"

    def within(self, name: object) -> "Meeting":
        return replace(self, section=f"{self.section}/{name}")

    def open(self) -> dist.Store:
        """Returns a connection of its own, since a thread that waits on one blocks it for the others."""
        if self.port is None:
            return dist.PrefixStore(self.section, dist.FileStore(self.host, -1))
        try:
            client = dist.TCPStore(self.host, self.port, timeout=timedelta(seconds=SECONDS_TO_ARRIVE))
        except dist.DistError as error:
            raise UserError(
                f"hardware.devices_per_run: rank 0 does not answer at {self.host}, port {self.port}. Check "
                "that the nodes may reach each other."
            ) from error
        return dist.PrefixStore(self.section, client)


def serve(on_loopback: bool, port: int = 0) -> dist.TCPStore:
    """Starts a store that lives as long as the returned object. With the port 0 it takes a free one."""
    try:
        listener = socket.create_server((LOOPBACK, port)) if on_loopback else None
        return dist.TCPStore(
            LOOPBACK,
            listener.getsockname()[1] if listener else port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach() if listener else None,
        )
    except (OSError, dist.DistError) as error:
        raise UserError(f"rank 0 cannot listen on port {port}. Set another MASTER_PORT.") from error


def read(store: dist.Store, key: str) -> str | None:
    """Returns a key's value, or None if it is not set."""
    return store.get(key).decode() if store.check([key]) else None


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Returns whether the condition came true in time. Unlike a store's own wait, it hears signals."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(SECONDS_BETWEEN_LOOKS)
    return True
