"""Runs a stage's `tpe` searches in rounds: propose, train, tell."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean

from optuna.trial import Trial

from kdbench.digests import digest_values
from kdbench.runs.selection import selected_by
from kdbench.sweep.compose.points import Point
from kdbench.sweep.planning.contests import Contest, Entrant
from kdbench.sweep.planning.plan import Planner, Stage
from kdbench.sweep.search.grid import moved
from kdbench.sweep.search.searches import Search
from kdbench.sweep.search.tpe import Study

_FAILURES_TO_GIVE_UP = 4  # from a search's first trial on, as when its teacher has failed


@dataclass
class Trials:
    """A stage's studies, and the runs that they have proposed so far."""

    planned: Stage  # with stand-ins for the trials
    planner: Planner
    studies: dict[Contest, Study] = field(default_factory=dict)
    _round: dict[Contest, list[tuple[Trial, Entrant]]] = field(default_factory=dict)
    _pruned: set[tuple[Contest, Entrant]] = field(default_factory=set)
    _scores: dict[Contest, list[float | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        strategy = self.planned.spec.strategy
        for contest in self.planned.contests:
            axes = [(axis.key, str(axis.interval), axis.values) for axis in contest.axes]
            key = digest_values(contest.name, repr(axes), strategy.parallel, contest.ladder.shares)[:16]
            journal = self.planner.store.root / "searches" / f"{key}.json"
            self.studies[contest] = Study(contest.axes, contest.trials or 1, journal)
        members: dict[Search, list[tuple[Point, str]]] = {search: [] for search in self.planned.members}
        self.so_far = replace(self.planned, teachers=[], students=[], members=members)

    @property
    def awaited(self) -> int:
        """The runs that are yet to be proposed."""
        return sum(study.left * len(contest.first) for contest, study in self.studies.items())

    @property
    def fields(self) -> dict[Contest, list[Entrant]]:
        """The entrants of this round."""
        return {contest: [entrant for _, entrant in trials] for contest, trials in self._round.items()}

    def rounds(self) -> Iterator[Stage]:
        """Yields the runs of each round, which are to be trained before the next is asked for."""
        while asked := [
            (contest, trial, [moved(point, values) for point in contest.first])
            for contest, study in self.studies.items()
            for trial, values in study.ask(self.planned.spec.strategy.parallel)
        ]:
            points: dict[Search, list[Point]] = {}
            for contest, _, seeds in asked:
                points.setdefault(contest.search, []).extend(seeds)
            stage = self.planner.proposed(self.planned.spec, points)
            runs = {id(point): run for members in stage.members.values() for point, run in members}
            self._round = {}
            for contest, trial, seeds in asked:
                self._round.setdefault(contest, []).append((trial, tuple(runs[id(point)] for point in seeds)))
            for contest in self._round:
                self.studies[contest].save()
            self.so_far = self.so_far.joined(stage)
            yield stage
            self._tell()

    def judge(self, contest: Contest, rung: int, losses: dict[Entrant, float]) -> Iterator[Entrant]:
        """Yields the entrants that Optuna's pruner lets go on."""
        for trial, entrant in self._round[contest]:
            if entrant in losses and self.studies[contest].should_prune(trial, rung, losses[entrant]):
                self._pruned.add((contest, entrant))
            elif entrant in losses:
                yield entrant

    def _tell(self) -> None:
        for contest, trials in self._round.items():
            scores, study = self._scores.setdefault(contest, []), self.studies[contest]
            for trial, entrant in trials:
                results = list(filter(None, (self.planner.store.run(run).result() for run in entrant)))
                # A pruned trial stays so if another sweep has finished it, or a relaunch would prune others.
                has_score = len(results) == len(entrant) and (contest, entrant) not in self._pruned
                scores.append(fmean(map(selected_by, results)) if has_score else None)
                study.tell(trial, scores[-1])
            if scores.count(None) == len(scores) >= _FAILURES_TO_GIVE_UP:
                study.left = 0
