"""Turns Ctrl-C and SIGTERM into a flag, so that the loop can stop between steps."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from kdbench.errors import Interrupted


class StopRequests:
    """While entered, a first signal only sets `pending`. A second one acts at once."""

    def __init__(self) -> None:
        self.pending: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {
                number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *_error: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def honour(self) -> None:
        if self.pending is not None:
            raise Interrupted(self.pending)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        self.pending = number
        self.__exit__()
