"""Where each run stands in the sweeps that hold it."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from kdbench.runs.manifest import Manifest


@dataclass(frozen=True)
class SweepMembership:
    sweep: Manifest
    stage: int
    settings: dict[str, Any]

    @property
    def sweep_name(self) -> str:
        """As `sweep=` spells it, where there was a file. The manifest's name has no slashes."""
        words = (word.lstrip("+").partition("=") for word in shlex.split(self.sweep.command))
        files = (value for key, _, value in words if key == "sweep" and "," not in value and value != "null")
        return str(self.settings.get("sweep") or next(files, self.sweep.name))

    @property
    def is_trial(self) -> bool:
        return self.sweep.stages[self.stage].is_search

    @property
    def is_result(self) -> bool:
        return self.sweep.stages[self.stage].role == "student" and not self.is_trial

    @property
    def is_tuned(self) -> bool:
        """Its settings were picked by a search."""
        return self.is_result and any(stage.is_search and stage.runs for stage in self.sweep.stages)

    @property
    def point(self) -> tuple[str, int, str]:
        """Shared by its seeds."""
        return self.sweep.id, self.stage, repr([item for item in self.settings.items() if item[0] != "seed"])


class SweepIndex:
    def __init__(self, sweeps: list[Manifest]) -> None:
        self._places: dict[str, list[SweepMembership]] = defaultdict(list)
        for sweep in reversed(sweeps):
            for index, stage in enumerate(sweep.stages):
                for run in stage.runs:
                    self._places[run].append(SweepMembership(sweep, index, sweep.settings.get(run, {})))

    def memberships(self, *runs: str) -> list[SweepMembership]:
        """For each run, the latest sweep's first."""
        return [place for run in runs for place in self._places.get(run, ())]

    def is_trial(self, run: str) -> bool:
        """A run that is a result of any sweep is a result."""
        return {place.is_trial for place in self.memberships(run)} == {True}
