"""Standard output and error that never stop the work: what cannot be written is dropped."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TextIO, cast


class _Lossy:
    """Wraps a stream that may be closed, on a full disk, or a pipe that nobody reads."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self._has_warned = stream, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            try:
                self.stream.write(text)
            except UnicodeEncodeError:
                self.stream.write(text.encode("ascii", "backslashreplace").decode())
        except (OSError, ValueError) as error:  # the latter from a closed file
            self._drop(error)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        try:
            self.stream.flush()
        except (OSError, ValueError) as error:
            self._drop(error)

    def isatty(self) -> bool:
        return not self.stream.closed and self.stream.isatty()

    def _drop(self, error: Exception) -> None:
        discard_buffered(self.stream)
        # A broken pipe is what `| head` asks for.
        if not (self._has_warned or isinstance(error, BrokenPipeError)):
            self._has_warned, cause = True, getattr(error, "strerror", error)
            print(f"Warning: some output is lost ({cause}). The work goes on.", file=sys.stderr)


def ignore_write_errors() -> None:
    """Makes stdout and stderr drop what they cannot write.

    That covers all that prints in this process, libraries and users' terms too.
    """
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # else the next file that is opened gets this number, and the messages with it
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _Lossy):
            setattr(sys, name, _Lossy(stream or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")))


def strict_stdout() -> TextIO:
    """Returns the standard output with its errors, for data that must arrive whole."""
    return cast(TextIO, sys.stdout.stream if isinstance(sys.stdout, _Lossy) else sys.stdout)


def discard_buffered(stream: TextIO) -> None:
    """Drops a stream's unwritten bytes, on which every later flush would fail.

    The stream itself may work again.
    """
    with suppress(OSError, ValueError):
        descriptor = stream.fileno()
        saved, null = os.dup(descriptor), os.open(os.devnull, os.O_WRONLY)
        try:
            os.dup2(null, descriptor)
            stream.flush()
        finally:
            os.dup2(saved, descriptor)
            os.close(saved)
            os.close(null)
