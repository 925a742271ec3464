"""Turns Ctrl-C, SIGTERM and SLURM's warning into a flag, so that the loop can stop between steps."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from kdbench.errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class StopRequests:
    """A context in which a stop signal only sets `pending`. A second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.pending: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            heard = (number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN)
            self._previous = {number: signal.signal(number, self._note) for number in heard}
        return self

    def __exit__(self, *_error: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def honour(self) -> None:
        """Raises Interrupted if a signal has come."""
        if self.pending is not None:
            raise Interrupted(self.pending)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if number == self.pending == signal.SIGINT:
            raise KeyboardInterrupt
        self.pending = self.pending or number
