"""The outcome of one check."""

from collections.abc import Callable
from typing import Literal

from kdbench.errors import UserError, first_line
from kdbench.schema import Schema


class Finding(Schema):
    """A check's verdict, with what it found and what to do about it."""

    check: str
    verdict: Literal["ok", "note", "failed"]  # a note is worth knowing, and stops no sweep
    detail: str
    remedy: str = ""


class Failed(Exception):
    """Raised by a check, with what it found and the remedy."""


class Noted(Exception):
    """Raised by a check like `Failed`, for a problem that stops no sweep."""


def examine(check: str, test: Callable[[], str], remedy: str) -> Finding:
    """Runs `test` and returns its finding, whatever it raises.

    `test` returns a description of what it found right. `remedy` goes with an error that brings none.
    """
    try:
        return Finding(check=check, verdict="ok", detail=test())
    except (Failed, Noted) as found:
        detail, shown_remedy = (*found.args, remedy)[:2]
        verdict: Literal["note", "failed"] = "note" if isinstance(found, Noted) else "failed"
        return Finding(check=check, verdict=verdict, detail=detail, remedy=shown_remedy)
    except Exception as error:  # a check must outlive whatever a driver or a file system raises
        detail = (
            str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}"
        )
        return Finding(check=check, verdict="failed", detail=detail, remedy=remedy)
