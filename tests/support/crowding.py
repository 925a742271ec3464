"""A term with which tests make a run short of memory, beside other runs or even alone."""

import os
import signal
from pathlib import Path

import torch

from kdbench import Needs, Term

HUNGRY = (f"+terms.hungry._target_={__name__}.Hungry", "+terms.hungry.weight=1")


class Hungry(Term):
    """Runs out of the `device`'s or the `machine`'s memory: `always`, or while its process has a sibling."""

    needs = Needs(teacher=False)

    def __init__(self, of: str = "nothing", always: bool = False):
        super().__init__()
        self.of, self.always = of, always

    def forward(self, student, summary, batch):
        if self.of != "nothing" and (self.always or _has_sibling()):
            if self.of == "machine":
                signal.raise_signal(signal.SIGKILL)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return 0 * student.logits.sum()


def _has_sibling():
    """Another worker, that is. Workers are copies of their parent, so they have one command line."""
    own, count = Path("/proc/self/cmdline").read_bytes(), 0
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            count += parent == os.getppid() and (folder / "cmdline").read_bytes() == own
        except OSError:
            continue
    return count > 1
