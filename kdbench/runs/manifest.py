"""A sweep's record: its command, its axes, and which runs it is made of. Sweeps share runs."""

from typing import Any

from pydantic import Field

from kdbench.files import write_json
from kdbench.runs.store import FORMAT, Store
from kdbench.schema import Schema


class Pick(Schema):
    """The outcome of one search: its best settings, and their runs."""

    group: dict[str, Any]  # what sets it apart from the stage's other searches
    tried: int  # points
    finished: int
    settings: dict[str, Any] | None  # of the best; None if none finished
    runs: list[str]  # of the best, one a seed
    score: float | None


class Stage(Schema):
    """One stage of a sweep, with the ids of its runs."""

    name: str
    role: str
    runs: list[str]
    awaited: int = 0  # runs whose ids depend on picks that are not made yet
    is_search: bool = False
    picks: list[Pick] = Field(default_factory=list)


class Manifest(Schema):
    """The contents of a sweep's `manifest.json`."""

    format: int = FORMAT
    id: str
    name: str
    command: str
    axes: dict[str, list[Any]]  # the keys that vary, with their values
    stages: list[Stage]
    settings: dict[str, dict[str, Any]]  # by run id: its values on the axes that apply to it
    max_loss: float | None = None
    seedless_ids: dict[str, str] = Field(default_factory=dict)  # by run id
    fixed: dict[str, Any] = Field(default_factory=dict)  # of task, method, max_train and max_eval
    teachers: dict[str, str] | None = None  # by student: its teacher's run. An older manifest has None

    @property
    def final_runs(self) -> list[str]:
        """The students that are results, and not trials of a search."""
        return [
            run
            for stage in self.stages
            if stage.role == "student" and not stage.is_search
            for run in stage.runs
        ]

    def save(self, store: Store) -> None:
        write_json(store.sweep(self.id) / "manifest.json", self.model_dump(mode="json"))
