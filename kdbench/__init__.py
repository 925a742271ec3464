"""Task-specific knowledge distillation of Transformers.

The names exported here and in `kdbench.losses` are public. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kdbench.features import Batch, Features
    from kdbench.terms.base import Context, Needs, Term

__all__ = ["Batch", "Context", "Features", "Needs", "Term"]


def __getattr__(name: str) -> Any:
    # Imported on first use: torch takes seconds to load, and `--help` does not need it.
    if name not in __all__:
        raise AttributeError(f"module 'kdbench' has no attribute {name!r}")
    home = "kdbench.features" if name in ("Batch", "Features") else "kdbench.terms.base"
    return getattr(import_module(home), name)
