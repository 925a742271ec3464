"""The git commit of the code that is running."""

import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[2]
_CODE = ("kdbench", "hydra_plugins", "conf", "sweeps")


@cache
def source_commit(checkout: Path = _CHECKOUT) -> str | None:
    """It ends in `-dirty` if the code has uncommitted changes. None if it is not known."""
    with suppress(OSError, subprocess.SubprocessError, KeyError, ValueError):
        # Left to search upwards, git would find the user's own repository around a virtual environment.
        if (checkout / ".git").exists():
            is_dirty = bool(_git(checkout, "status", "--porcelain", "--", *_CODE))
            return _git(checkout, "rev-parse", "HEAD") + "-dirty" * is_dirty
        for installed in distributions(name="kdbench", path=[str(checkout)]):  # by pip, from a git address
            return str(json.loads(installed.read_text("direct_url.json") or "{}")["vcs_info"]["commit_id"])
    return None


def _git(checkout: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(checkout), *words]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.strip()
