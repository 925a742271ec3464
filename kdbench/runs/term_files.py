"""Where a run keeps its terms' parameters."""

from pathlib import Path

from kdbench.runs.store import RunFolder


def terms_folder(folder: RunFolder) -> Path:
    return folder.path / "terms"


def term_file(folder: RunFolder, term: str) -> Path:
    return terms_folder(folder) / f"{term}.safetensors"
