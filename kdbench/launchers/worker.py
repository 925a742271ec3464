"""A process that does the jobs of one slot, one after another. Its arguments are a pipe and its launcher."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, NamedTuple

from kdbench.console import log
from kdbench.errors import raise_on_sigterm
from kdbench.runs.claims import ClaimedError
from kdbench.startup import import_training

_SECONDS_TO_SAVE = 60


class Message(NamedTuple):
    kind: Literal["warning", "ended", "claimed"]
    text: str | None = None  # the warning, or the cause of a failure


def serve(pipe: Connection, launcher: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher hears Ctrl-C too, and passes it on
    threading.Thread(target=_stop_without, args=(launcher,), daemon=True).start()
    log.addHandler(_Relay(pipe))

    import_training()
    import torch

    from kdbench.launchers.jobs import Job
    from kdbench.training.execute import execute

    with raise_on_sigterm():
        while True:
            path, wait = pipe.recv()
            try:
                message = Message("ended", execute(Job(Path(path)).spec, wait))
            except ClaimedError:
                message = Message("claimed")
            gc.collect()
            torch.cuda.empty_cache()
            pipe.send(tuple(message))


class _Relay(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__(logging.WARNING)
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and threading.current_thread() is threading.main_thread():
            self._pipe.send(tuple(Message("warning", record.getMessage())))


def _stop_without(launcher: int) -> None:
    """A launcher that is killed leaves no worker behind."""
    while os.getppid() == launcher:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])), launcher=int(sys.argv[2]))
    except (EOFError, ConnectionError, KeyboardInterrupt):
        sys.exit(0)
