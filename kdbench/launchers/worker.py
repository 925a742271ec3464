"""A process that does the jobs of one slot, one after another. Its arguments are a pipe and its parent."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, NamedTuple

from kdbench.console import log
from kdbench.errors import raise_on_sigterm
from kdbench.launchers.ranks.teams import execute_on_ranks, keeping_team
from kdbench.runs.claims import ClaimedError
from kdbench.startup import import_training

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
_SECONDS_TO_SAVE = 60


class Message(NamedTuple):
    """What a worker tells its pool: a warning, the end of its job, or that another process has the run."""

    kind: Literal["warning", "ended", "claimed"]
    text: str | None = None  # the warning, or the cause of a failure


def serve(pipe: Connection, parent: int) -> None:
    """Does the jobs that arrive on `pipe`, until it closes, a signal comes or `parent` ends."""
    # The pool hears Ctrl-C and SLURM's warning too, and passes them on as SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt), raise_on_sigterm():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        threading.Thread(target=_stop_without, args=(parent,), daemon=True).start()
        log.addHandler(_Relay(pipe))
        import_training()
        with keeping_team():
            _do_jobs(pipe)


def _do_jobs(pipe: Connection) -> None:
    import torch

    from kdbench.launchers.jobs import Job

    while True:
        path, wait = pipe.recv()
        try:  # all jobs of a launch have as many ranks, so the team begins before anything is computed
            message = Message("ended", execute_on_ranks(Job(Path(path)).spec, wait, is_fresh=True))
        except ClaimedError:
            message = Message("claimed")
        gc.collect()
        torch.cuda.empty_cache()
        pipe.send(tuple(message))


class _Relay(logging.Handler):
    """A log handler that sends the main thread's warnings to the pool."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__(logging.WARNING)
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and threading.current_thread() is threading.main_thread():
            self._pipe.send(tuple(Message("warning", record.getMessage())))


def _stop_without(parent: int) -> None:
    """Stops this worker once its parent is gone.

    A launcher that is killed so leaves no worker behind: its fork server, the parent, ends with it.
    """
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), parent=int(sys.argv[2]))
