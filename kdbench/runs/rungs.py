"""What a search knows of a run that it has paused: its loss at each rung, and how far it has come."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field, ValidationError

from kdbench.files import write_json
from kdbench.runs.store import FORMAT, RunFolder, Store, now
from kdbench.schema import Schema


class Rung(Schema):
    """Where a job is to pause its run."""

    share: float  # of the main phase's steps
    contest: str  # names the runs whose losses there can be compared
    previous: float = 0  # the share of the rung before


class Rungs(Schema):
    """The contents of a run's `rungs.json`, which stays when the run finishes."""

    format: int = FORMAT
    begun: str = Field(default_factory=now)
    term_sources: dict[str, str]
    teacher_weights: dict[str, str] = Field(default_factory=dict)  # their digest, by the teacher's run
    losses: dict[float, float | None] = Field(default_factory=dict)  # by share. None: it was past that
    step: int = 0  # of its last pause
    total_steps: int = 0
    repeated_steps: int = 0  # taken again for want of a checkpoint
    is_paused: bool = False

    @classmethod
    def read(cls, folder: RunFolder) -> "Rungs | None":
        """Returns the run's record. None if it has none or that is damaged, since it can be made again."""
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((folder.path / "rungs.json").read_bytes())
        return None

    def save(self, folder: RunFolder) -> None:
        write_json(folder.path / "rungs.json", self.model_dump(mode="json"))

    @property
    def position(self) -> str:
        return f"after step {self.step:,} of {self.total_steps:,}"


class SearchRecord(Schema):
    """A sweep's `search.json`. It lies beside the manifest, in which earlier releases allow no new key."""

    format: int = FORMAT
    left_behind: list[str] = Field(default_factory=list)  # the runs that stay paused, since they lost
    proposed: list[str] = Field(default_factory=list)  # the stages whose points a sampler chose

    @classmethod
    def read(cls, store: Store, sweep_id: str) -> "SearchRecord":
        with suppress(OSError, ValidationError):
            return cls.model_validate_json(_search_file(store, sweep_id).read_bytes())
        return cls()

    def save(self, store: Store, sweep_id: str) -> None:
        if self.left_behind or self.proposed:
            write_json(_search_file(store, sweep_id), self.model_dump())
        else:
            _search_file(store, sweep_id).unlink(missing_ok=True)


def rung_step(share: float, steps: int) -> int:
    """Returns how many of a phase's steps come before the rung at that share."""
    return max(1, round(share * steps))


def _search_file(store: Store, sweep_id: str) -> Path:
    return store.sweep(sweep_id) / "search.json"
