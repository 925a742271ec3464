"""Errors that are shown to the user as a few lines, with no traceback."""

import errno
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

# How the cause of such a failure begins. Launchers know by it which runs to try again alone.
OUT_OF_MEMORY = "it ran out of memory"
# The remedy for a ready teacher that does not suit the task. `compress` words it anew.
FINE_TUNE_IT = "Set teacher.finetune=true to train it on the task, or name a fine-tuned teacher.checkpoint."

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_ACCESS = (errno.EROFS, errno.EACCES)


class UserError(Exception):
    """A mistake that the user can mend. The message names the key or file, and the remedy."""


class UnavailableError(UserError):
    """A model or data set that cannot be had on this machine. A dry run plans without it."""


class RunsFailedError(UserError):
    """Raised by `kdbench.run` once a sweep has ended in which some runs failed."""

    def __init__(self, message: str, failures: Mapping[str, str], finished: Sequence[Any]) -> None:
        super().__init__(message, failures, finished)  # all of them, so that it can be pickled
        self.failures = dict(failures)  # the cause, by run id
        self.finished = list(finished)  # the other students, each a `Run`

    def __str__(self) -> str:
        return str(self.args[0])


class Interrupted(KeyboardInterrupt):
    """Raised when a signal has stopped the work, and what had been done was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextmanager
def raise_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM raise `Interrupted`, so that the process tidies up as it does after Ctrl-C."""

    def stop(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # once is enough
        raise Interrupted(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence to append to a message, or "" when nothing known is close to `word`."""
    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""


def is_out_of_space(error: BaseException) -> bool:
    """Whether a full disk, a quota or a limit on a file's size caused it."""
    return _errno_among(error, _NO_SPACE) is not None


def storage_problem(error: BaseException, place: object = None) -> str | None:
    """Returns the message for an error of a full, read-only or forbidden folder, and None for any other.

    `place` is where the work writes.
    """
    if (code := _errno_among(error, _NO_SPACE + _NO_ACCESS)) is None:
        return None
    file, cause = getattr(error, "filename", None), os.strerror(code)
    # One message for all the runs of a store, unless the file lies elsewhere.
    is_inside = place and code != errno.EACCES and str(file).startswith(str(place))
    place = place if is_inside else file or place or "the output folder"
    if code in _NO_SPACE:
        return (
            f"the disk of {place} is full ({cause}). Free some space, with `kdbench cache --clear` or "
            "keep=best, or name another output folder."
        )
    if code == errno.EACCES:
        return f"cannot use {place} ({cause}). Change its permissions, or name another folder."
    return f"cannot write to {place} ({cause}). Name another output folder."


def _errno_among(error: BaseException, codes: tuple[int, ...]) -> int | None:
    """Returns which of `codes` caused the error, if any. Libraries in Rust or C++ give it only in words."""
    for code in codes:
        if getattr(error, "errno", None) == code or os.strerror(code) in str(error):
            return code
    return _errno_among(error.__cause__, codes) if error.__cause__ else None


def first_line(error: BaseException) -> str:
    """Returns the gist of a library's error, to quote inside a message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
