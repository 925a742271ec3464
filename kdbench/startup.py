"""Imports the training stack, which takes most of a command's start."""

import gc
import importlib
import sys

_STACK = "kdbench.training.execute"


def import_training() -> None:
    """Imports the training stack with the garbage collector off.

    The collector would spend a third of the time on objects that all stay.
    """
    if _STACK not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(_STACK)
            gc.freeze()
        finally:
            gc.enable()
