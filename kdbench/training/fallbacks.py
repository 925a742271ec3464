"""Keeps a run's warnings for its result.json, so that no fallback changes a result in silence."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kdbench.console import log

_MOST_KEPT = 20
_LIVE = "the teacher runs live"
# Of the cache's reasons for a live teacher, those that depend on the disk and not on the run's config.
_FOR_WANT_OF_ROOM = ("disk", "cannot be written", "other runs", "was removed")


class _Recorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self.messages and (len(self.messages) < _MOST_KEPT or message.startswith(_LIVE)):
            self.messages.append(message)


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Yields a list that grows with each new warning."""
    recorder = _Recorder()
    log.addHandler(recorder)
    try:
        yield recorder.messages
    finally:
        log.removeHandler(recorder)


def warn_if_cache_had_no_room(cache_note: str | None) -> None:
    """Warns if the teacher runs live because of the disk, and not because of the run's config."""
    note = cache_note or ""
    if note.startswith(_LIVE) and any(words in note for words in _FOR_WANT_OF_ROOM):
        log.warning(
            f"{note}. Its rounding, and so the weights, will differ a little from a cached teacher's."
        )


def lacked_its_cache(warnings: Iterable[str]) -> bool:
    """Whether some of a run's steps, in any attempt, had a live teacher against its config."""
    return any(warning.startswith(_LIVE) for warning in warnings)
