"""Trains a search's points from rung to rung, and leaves the losers paused.

Each decision follows from the stored losses alone, so a relaunch makes the same ones.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING

from kdbench.console import counted, log
from kdbench.launchers.jobs import CANCELLED
from kdbench.runs.paused_checkpoints import PausedCheckpoints
from kdbench.runs.rungs import Rung
from kdbench.runs.store import Store
from kdbench.sweep.launch.waves import Waves
from kdbench.sweep.planning.contests import Contest, Entrant
from kdbench.sweep.search.halving import survivors

if TYPE_CHECKING:
    from kdbench.training.spec import RunSpec

# Given a contest, the number of its rung and the losses there, it returns the entrants that go on.
Judge = Callable[[Contest, int, dict[Entrant, float]], Iterable[Entrant]]


@dataclass
class Race:
    """The contests of one stage, or of one round of trials. A rung of all of them is one wave."""

    waves: Waves
    specs: "Mapping[str, RunSpec]"  # by run id
    failures: dict[str, str]  # the sweep's, to which it adds
    left_behind: set[str] = field(default_factory=set)  # the runs that have lost
    _tied: set[str] = field(default_factory=set)  # the keys that a warning has named

    def run(self, fields: Mapping[Contest, Iterable[Entrant]], judge: Judge | None = None) -> set[str]:
        """Takes the entrants through their rungs, and returns the runs that are to be finished."""
        alive = {contest: list(entrants) for contest, entrants in fields.items()}
        entered = _runs(alive)
        for share in sorted({share for contest in alive for share in contest.ladder.shares}):
            due = {contest: entrants for contest, entrants in alive.items() if share in contest.ladder.shares}
            if not self._train(due, share):
                return set()
            before = _runs(alive)
            for contest, entrants in due.items():
                alive[contest] = self._cut(contest, entrants, share, judge or self._halve)
            self._note(_runs(alive), before - _runs(alive))
        self.left_behind |= entered - _runs(alive) - self.failures.keys()
        return _runs(alive)

    def _train(self, due: Mapping[Contest, list[Entrant]], share: float) -> bool:
        """Trains the entrants up to a rung. Returns False if the user has cancelled jobs."""
        rungs = {
            contest: Rung(share=share, contest=contest.name, previous=contest.ladder.before(share))
            for contest in due
        }
        runs = {run: rungs[contest] for contest in due for entrant in due[contest] for run in entrant}
        specs = (self.specs[run].with_context(rung=runs[run]) for run in runs if run not in self.failures)
        if pending := [spec for spec in specs if not spec.is_done()]:
            log.info(f"\nTraining {counted(len(pending), 'run')} up to the rung at {100 * share:g}%")
        self.failures |= (failures := self.waves.launch(pending))
        return not was_cancelled(failures)

    def _cut(self, contest: Contest, entrants: list[Entrant], share: float, judge: Judge) -> list[Entrant]:
        """Returns the entrants that go on. One that other sweeps took past this rung needs no place."""
        losses, excused = {}, set()
        for entrant in entrants:
            found = [self._losses(run, share) for run in entrant]
            if any(own is None for own in found):
                continue
            if values := [loss for own in found for loss in own or ()]:
                losses[entrant] = fmean(values)
            else:
                excused.add(entrant)
        going_on = excused.union(judge(contest, contest.ladder.shares.index(share), losses))
        return [entrant for entrant in entrants if entrant in going_on]

    def _losses(self, run: str, share: float) -> list[float] | None:
        """Returns the run's loss at a rung, or nothing if it was not scored there. None if it failed."""
        spec = self.specs[run]
        if (record := spec.rungs()) and share in record.losses:
            return [loss for loss in [record.losses[share]] if loss is not None]
        return None if run in self.failures else []

    def _halve(self, contest: Contest, rung: int, losses: dict[Entrant, float]) -> list[Entrant]:
        def schedule(entrant: Entrant) -> tuple[float, int, float, str]:
            training, steps = self.specs[entrant[0]].training, contest.steps[entrant[0]].main
            return training.lr, steps, training.train.warmup, repr(training.train.schedule)

        chosen = survivors(losses, contest.ladder.places[rung], schedule)
        if (keys := _tied_keys(contest, losses, chosen)) - self._tied:
            self._tied |= keys
            log.warning(
                f"points that differ in {', '.join(sorted(keys))} have the same loss at a rung, so the "
                "earlier one went on. If that key acts only later, search it in a stage of its own."
            )
        return chosen

    def _note(self, going_on: set[str], lost: set[str]) -> None:
        context = next(iter(self.specs.values())).context
        with suppress(OSError):  # it only says which checkpoints to give up first
            checkpoints = PausedCheckpoints(Store(context.output_dir), context.checkpoint.paused_gb)
            checkpoints.decide(self.waves.group, going_on, lost)


def was_cancelled(failures: Mapping[str, str]) -> bool:
    return any(cause.endswith(CANCELLED) for cause in failures.values())


def _tied_keys(contest: Contest, losses: Mapping[Entrant, float], chosen: list[Entrant]) -> set[str]:
    """Returns the keys in which a loser differs from a survivor with exactly its loss."""
    winners, keys = {losses[entrant]: entrant for entrant in chosen}, set()
    for loser in losses.keys() - chosen:
        if winner := winners.get(losses[loser]):
            ours, theirs = (contest.entrants[entrant][0].varied for entrant in (winner, loser))
            keys |= {key for key in ours if ours[key] != theirs.get(key)}
    return keys


def _runs(fields: Mapping[Contest, list[Entrant]]) -> set[str]:
    return {run for entrants in fields.values() for entrant in entrants for run in entrant}
