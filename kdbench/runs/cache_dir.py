"""The teacher cache as files: what is there, who is using it, and making room."""

import json
import shutil
import uuid
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdbench.console import size_in_words
from kdbench.runs.claims import Claim


@dataclass(frozen=True)
class CacheFile:
    """One entry's file, whole or still being filled."""

    path: Path
    size: int
    last_used: float
    users: Path  # the folder in which each process that uses an entry holds a lease

    @property
    def about(self) -> dict[str, Any]:
        """The entry's description from its JSON file, or {} if that cannot be read."""
        with suppress(OSError, ValueError):
            return dict(json.loads(self.path.with_suffix(".json").read_bytes()))
        return {}

    def remove(self) -> bool:
        """Removes the entry unless a process is using it, and returns whether it did.

        It writes nothing, so that it works on a full disk. A process that opens the entry in this very moment
        keeps its file, or else builds it again.
        """
        leases = list(self.users.glob(f"{self.path.stem}.*.lease"))
        if any(Claim(lease).owner() for lease in leases):
            return False
        for path in (self.path, self.path.with_suffix(".json"), *leases):
            path.unlink(missing_ok=True)
        return True


@dataclass(frozen=True)
class CacheDir:
    """The folder of the teacher cache, with the leases on its entries."""

    cache_dir: Path

    @property
    def folder(self) -> Path:
        return self.cache_dir / "teacher"

    @property
    def _leases(self) -> Path:
        """Leases, since a cluster's file system may have no locks, or only within each node."""
        return self.cache_dir.parent / "locks" / "teacher"

    def using(self, key: str) -> AbstractContextManager[object]:
        """Keeps an entry from being removed. Any number of processes may use one."""
        return Claim(self._leases / f"{key}.{uuid.uuid4().hex}.lease").held()

    def claim(self, name: str) -> Claim:
        """Returns the claim on what one process does at a time: filling an entry, or making room."""
        return Claim(self._leases / f"teacher-cache-{name}.lease")

    def entries(self) -> list[CacheFile]:
        """Returns the cache's files, the longest unused first."""
        found = []
        for path in (*self.folder.glob("*.bin"), *self.folder.glob("*.part")):
            with suppress(FileNotFoundError):
                found.append(CacheFile(path, path.stat().st_size, path.stat().st_mtime, self._leases))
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
