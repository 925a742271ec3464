"""A real small disk, which a test can fill or make read-only."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Disk:
    path: Path

    def leave(self, free):
        """Fills it but for that many bytes."""
        filler = self.path / "filler"
        filler.unlink(missing_ok=True)
        with suppress(OSError):
            filler.write_bytes(bytes(shutil.disk_usage(self.path).free - free))

    def make_read_only(self):
        subprocess.run(["mount", "-o", "remount,ro", self.path], check=True)


@contextmanager
def small_disk(path, megabytes=16):
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root on Linux")
    try:
        yield Disk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
