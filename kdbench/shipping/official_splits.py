"""Marks the scores that cannot be compared with published ones."""

from kdbench.runs.store import Result
from kdbench.tasks.config import DataSpec


def incomplete_splits(result: Result) -> list[str]:
    """Those of a task with official splits that lack some of their rows. A user's table has none."""
    is_official = DataSpec.model_validate(result["data"]).task.official_rows
    return [name for name, is_complete in result["complete"].items() if is_official and not is_complete]


def incomplete_note(splits: list[str]) -> str:
    return (
        f"These are not the complete official splits (incomplete: {', '.join(splits)}), "
        "so published scores cannot be compared."
    )
