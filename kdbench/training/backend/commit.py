"""The git commit of the running kdbench, which tells apart the states of the code between two releases."""

import json
import os
import subprocess
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
_GIT_SECONDS = 10
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def source_commit(package: Path = _PACKAGE) -> str | None:
    """Returns the full hash, with `-dirty` after it if tracked files have uncommitted changes.

    It is None if unknown.
    """
    return _of_installation(package) or _of_checkout(package.parent)


def _of_installation(package: Path) -> str | None:
    """Returns the commit that pip records for `pip install git+URL`."""
    for installed in distributions(name=package.name, path=[str(package.parent)]):
        with suppress(ValueError, KeyError, TypeError):
            return str(json.loads(installed.read_text("direct_url.json") or "")["vcs_info"]["commit_id"])
    return None


def _of_checkout(root: Path) -> str | None:
    if not (root / ".git").exists():  # git would look further up, where a user's own project may be
        return None
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    # A git hook sets these to its own repository.
    environment = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
    try:
        status = subprocess.run(
            command, cwd=root, env=environment, capture_output=True, check=True, timeout=_GIT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid ")), "")
    is_dirty = any(not line.startswith("#") for line in lines)
    return commit + "-dirty" * is_dirty if commit.isalnum() else None  # `(initial)` before any commit
