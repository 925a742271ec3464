"""Opens and closes the process group of one run."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
from torch import distributed as dist

from kdbench.training.backend.devices import make_current
from kdbench.training.distributed.group import Ranks

_TO_CONNECT = timedelta(minutes=5)  # all have arrived by then, each with a working device
# A rank may wait for hours while the first fills a cache. A death is noticed in other ways, and at once.
_TO_WAIT = timedelta(hours=12)
_INTERFACES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
# PyTorch asks for the last with `abort`, or NCCL's watchdog may end rank 0, and the sweep or the notebook
# with it. Between machines it stays on, since nothing else notices a broken link.
_ON_ONE_MACHINE = {
    **dict.fromkeys(_INTERFACES, "lo" if sys.platform == "linux" else "lo0"),
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
}

_closing = threading.Lock()


@contextmanager
def joined(store: dist.Store, ranks: Ranks, on_loopback: bool) -> Iterator[None]:
    """Makes this process a member of the default group within it. `on_loopback` keeps it off the network."""
    device, hook = torch.device(ranks.device), sys.excepthook  # which PyTorch wraps anew for each group
    make_current(device)
    with _environment(_ON_ONE_MACHINE if on_loopback else {}):
        try:
            dist.init_process_group(
                "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
                store=store,
                rank=ranks.rank,
                world_size=ranks.size,
                timeout=_TO_CONNECT,
            )
            # NCCL connects at its first use, and `abort` cannot end that wait. So it must not come later,
            # when a rank may have run out of memory.
            dist.all_reduce(probe := torch.zeros(1, device=device))
            probe.item()
            dist.distributed_c10d._set_pg_timeout(_TO_WAIT)
            yield
        finally:
            sys.excepthook = hook


def leave() -> None:
    """Closes the group. Call it once the other ranks have finished, or have been told to stop."""
    with _closing:
        if dist.is_initialized():
            dist.destroy_process_group()


def abort(ranks: Ranks) -> None:
    """Ends the waits for a rank that is gone. Any thread may call it. gloo notices by itself, NCCL not."""
    with _closing, suppress(RuntimeError):
        if ranks.device != "cpu" and dist.is_initialized():
            dist.distributed_c10d._abort_process_group()


def is_lost_contact(error: BaseException) -> bool:
    """Whether the error is what a rank sees of another's end, and not a cause in itself."""
    in_words = re.search(r"gloo/|NCCL communicator was aborted|Connection (reset|closed)", str(error))
    return isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and in_words is not None)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
