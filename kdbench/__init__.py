"""Task-specific knowledge distillation of Transformers.

The names exported here and in `kdbench.losses` are public. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kdbench.api.launching import run
    from kdbench.api.stored import Run, load_run
    from kdbench.api.tables import curves, predictions, results
    from kdbench.errors import RunsFailedError, UserError
    from kdbench.features import Batch, Features
    from kdbench.terms.base import Context, Needs, Term
    from kdbench.training.loop.callback import Callback, Training

__all__ = [
    "Batch",
    "Callback",
    "Context",
    "Features",
    "Needs",
    "Run",
    "RunsFailedError",
    "Term",
    "Training",
    "UserError",
    "curves",
    "load_run",
    "predictions",
    "results",
    "run",
]

_EXPORTS = {
    "api.launching": ("run",),
    "api.stored": ("Run", "load_run"),
    "api.tables": ("curves", "predictions", "results"),
    "errors": ("RunsFailedError", "UserError"),
    "features": ("Batch", "Features"),
    "terms.base": ("Context", "Needs", "Term"),
    "training.loop.callback": ("Callback", "Training"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use: torch takes seconds to load, and `--help` does not need it.
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"kdbench.{module}"), name)
    if name == "losses":
        return import_module("kdbench.losses")
    raise AttributeError(f"module 'kdbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, "losses"})
