"""The teacher cache as files: what is there, who is using it, and making room."""

import fcntl
import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdbench.console import size_in_words


@dataclass(frozen=True)
class Shelved:
    """One entry's file, whole or still being filled. Its users hold a shared lock on it."""

    path: Path
    size: int
    last_used: float

    @property
    def about(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self.path.with_suffix(".json").read_bytes()))
        return {}

    def remove(self) -> bool:
        """Unless a process is using it."""
        try:
            with self.path.open("rb+") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.path.unlink()
                self.path.with_suffix(".json").unlink(missing_ok=True)
        except BlockingIOError:
            return False
        except FileNotFoundError:
            pass
        return True


@dataclass(frozen=True)
class Shelf:
    cache_dir: Path

    @property
    def folder(self) -> Path:
        return self.cache_dir / "teacher"

    def entries(self) -> list[Shelved]:
        """The longest unused first."""
        found = []
        for path in (*self.folder.glob("*.bin"), *self.folder.glob("*.part")):
            with suppress(FileNotFoundError):
                found.append(Shelved(path, path.stat().st_size, path.stat().st_mtime))
        return sorted(found, key=lambda entry: entry.last_used)

    def make_room(self, wanted: int, budget: float, reserve: int, spared: Collection[str]) -> str | None:
        """Removes unused entries until `wanted` bytes fit and `reserve` stay free, or says why not."""

        def obstacle() -> str | None:
            if sum(entry.size for entry in self.entries()) + wanted > budget:
                return "other runs are using too much of cache.budget_gb"
            if (free := shutil.disk_usage(self.folder).free) < wanted + reserve:
                return f"the disk has {size_in_words(free)} free, too little to cache {size_in_words(wanted)}"
            return None

        others = [entry for entry in self.entries() if entry.path.stem not in spared]
        could_fit = (
            shutil.disk_usage(self.folder).free + sum(entry.size for entry in others) >= wanted + reserve
        )
        while could_fit and others and obstacle():
            others.pop(0).remove()
        return obstacle()
