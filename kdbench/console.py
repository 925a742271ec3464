"""Where messages go: news to stdout, warnings to stderr, and neither through a progress bar."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from kdbench.streams import ignore_write_errors

log = logging.getLogger("kdbench")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            tqdm.write(record.getMessage(), file=sys.stdout)
            sys.stdout.flush()
        else:
            tqdm.write(f"{record.levelname.capitalize()}: {record.getMessage()}", file=sys.stderr)


class _Lines:
    """Stands in for a terminal: each state of a bar becomes a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(f"  {text.strip()}", file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def show_messages() -> None:
    """Sends the log to the console. Every process that plans or trains calls it; further calls do nothing."""
    ignore_write_errors()
    if not any(isinstance(handler, _Console) for handler in log.handlers):
        log.addHandler(_Console(logging.INFO))
        log.setLevel(logging.DEBUG)
        log.propagate = False


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Within it, the console leaves out a warning that it has shown. A run's log file still gets them all."""
    shown: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        before = len(shown)
        shown.add(record.getMessage())
        return len(shown) > before

    consoles = [handler for handler in log.handlers if isinstance(handler, _Console)]
    for console in consoles:
        console.addFilter(is_new)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(is_new)


def progress_bar(description: str, total: int, **options: Any) -> "tqdm[Any]":
    """Returns a bar with the time left. Short work shows none, and a log file gets a line twice a minute."""
    if not sys.stderr.isatty():
        options |= {"file": _Lines(), "mininterval": 30, "delay": 30, "position": 0}
    defaults: dict[str, Any] = {"mininterval": 0.2, "maxinterval": 60, "delay": 2, "leave": False}
    return tqdm(desc=description, total=total, **defaults | options)


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, such as `1 row` or `2 rows`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def size_in_words(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1e3:.1f} kB"
