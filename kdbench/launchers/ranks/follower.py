"""A process that is one of the later ranks, for one run. Its arguments are a pipe and its parent."""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NamedTuple

from kdbench.console import log
from kdbench.launchers.worker import STOP_SIGNALS
from kdbench.startup import import_training

if TYPE_CHECKING:
    from kdbench.launchers.ranks.meeting import Meeting
    from kdbench.training.distributed.group import Ranks


class Report(NamedTuple):
    """How a follower's part in a run has ended. Without a `cause`, it went well."""

    cause: str | None = None
    trace: str = ""
    is_lost_contact: bool = False  # so the true cause is likely another rank's


def serve(pipe: Connection, parent: int) -> None:
    """Takes part in the run that arrives on `pipe`, reports how that went, and ends the process."""
    # Rank 0 hears these too, and stops all ranks between two steps. There, SIGTERM to this one does as well.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_end_without, args=(parent,), daemon=True).start()
    log.handlers, log.propagate = (
        [logging.NullHandler()],
        False,
    )  # rank 0 says the same, and gets its warnings
    import_training()
    with suppress(EOFError, ConnectionError):
        pipe.send(tuple(_follow(*pipe.recv())))
    os._exit(0)  # which closes its connections, whatever they are waiting for


def _follow(spec_json: str, ranks: "Ranks", meeting: "Meeting") -> Report:
    from kdbench.launchers.ranks.supervision import arrive
    from kdbench.terms.user_modules import allow_imports_from
    from kdbench.training.distributed.joining import is_lost_contact, joined, leave
    from kdbench.training.execute import cause_of, follow
    from kdbench.training.spec import RunSpec

    spec = RunSpec.model_validate_json(spec_json)
    allow_imports_from(spec.context.import_paths)
    try:
        with joined(arrive(meeting, ranks, spec), ranks, meeting.on_loopback):
            follow(spec, ranks)
            leave()
    except Exception as error:
        return Report(cause_of(spec, error), traceback.format_exc(), is_lost_contact(error))
    return Report()


def _end_without(parent: int) -> None:
    """Ends this process once its parent is gone: the fork server, which ends with its own."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), parent=int(sys.argv[2]))
