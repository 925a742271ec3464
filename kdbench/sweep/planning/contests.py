"""The points that a search holds against each other, with their rungs and what those cost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf, prod
from typing import TYPE_CHECKING

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.runs.rungs import rung_step
from kdbench.sweep.compose.axes import Axis
from kdbench.sweep.compose.points import Point
from kdbench.sweep.search.searches import Search
from kdbench.sweep.search.strategy import Ladder, Strategy

if TYPE_CHECKING:
    from kdbench.tasks.data import TaskData
    from kdbench.training.spec import RunSpec

Entrant = tuple[str, ...]  # a point of a search, as the ids of its runs: one a seed

_ROWS_IF_UNKNOWN = 100_000


@dataclass(frozen=True)
class Steps:
    """A run's steps. Its windows are estimated, and rows that its method holds out are counted too."""

    earlier: int  # in the phases before the main one
    main: int
    is_known: bool  # else it is a stand-in, for a dry run without the data

    @classmethod
    def of(cls, spec: "RunSpec", data: "Mapping[str, TaskData]") -> "Steps":
        """Returns the run's steps. `data` has the rows of the tasks that are at hand, by digest."""
        from kdbench.sweep.planning.lengths import inputs_per_row, metadata_of, source_of

        task, loaded = spec.data.task, data.get(spec.data_digest)
        labelled = len(loaded.train) if loaded else task.official_rows.get("train")
        rows = min(labelled or _ROWS_IF_UNKNOWN, spec.data.max_train or inf)
        copies = spec.augmentation.copies * len(task.text_columns) if spec.augmentation else 0
        rows = int(rows) * (1 + copies) + (spec.unlabeled.rows if spec.unlabeled else 0)
        has_tokenizer = source_of(spec).folder.is_absolute()  # a dry run's placeholder has none
        if loaded and loaded.kind.uses_windows and has_tokenizer:
            rows = round(rows * inputs_per_row(metadata_of(spec), loaded, spec.training.max_length)[0])
        earlier = sum(phase.applied_to(spec.training).total_steps(rows) for phase in spec.phases.values())
        is_known = labelled is not None and not (spec.unlabeled and not spec.unlabeled.rows)
        return cls(earlier, spec.training.total_steps(rows), is_known)

    def until(self, share: float = 1) -> int:
        return self.earlier + rung_step(share, self.main)


@dataclass(frozen=True, eq=False)
class Contest:
    """The points of one search that have the same method, task, case and other groups.

    Under `tpe` they are stand-ins, which hold every listed value and the ends of every interval.
    """

    search: Search
    entrants: dict[Entrant, list[Point]]
    steps: dict[str, Steps]  # by run id
    ladder: Ladder
    trials: int | None  # under `tpe`

    @property
    def name(self) -> str:
        return digest_values(list(self.entrants))[:16]

    @property
    def first(self) -> list[Point]:
        """The first entrant's points, one a seed."""
        return next(iter(self.entrants.values()))

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.first[0].space.axes

    @property
    def grid_points(self) -> float:
        """The size of the full grid, which is infinite with an interval of real numbers."""
        return prod(map(_size, self.axes))

    def planned_steps(self, resumes: bool = True) -> int:
        """Returns the steps of the search: at most for `halving`, and for `tpe` on average without pruning.

        Without `resumes`, every survivor starts again at each rung.
        """
        if self.trials:
            return round(self.trials * self.mean_steps)
        total, shares = 0, (*self.ladder.shares, 1)
        places = (len(self.entrants), *self.ladder.places)
        for before, share, count in zip((None, *shares), shares, places, strict=False):
            legs = (
                sum(
                    self.steps[run].until(share)
                    - (self.steps[run].until(before) if before and resumes else 0)
                    for run in entrant
                )
                for entrant in self.entrants
            )
            total += sum(sorted(legs)[-count:])
        return total

    @property
    def mean_steps(self) -> float:
        """The steps of one entrant, trained to its end."""
        return sum(self.steps[run].until() for runs in self.entrants for run in runs) / len(self.entrants)


def entrants_of(members: "Iterable[tuple[Point, str]]") -> dict[object, dict[Entrant, list[Point]]]:
    """Returns the entrants of each contest among a search's points and their runs."""
    seeds: dict[tuple[object, str], dict[str, Point]] = {}
    for point, run in members:
        seeds.setdefault((point.contest, repr(point.searched_values)), {}).setdefault(run, point)
    contests: dict[object, dict[Entrant, list[Point]]] = {}
    for (contest, _), points in seeds.items():  # those that differ only in a knob with no effect are one
        contests.setdefault(contest, {}).setdefault(tuple(points), list(points.values()))
    return contests


def plan_contests(
    strategy: Strategy,
    members: Mapping[Search, list[tuple[Point, str]]],
    specs: "Mapping[str, RunSpec]",
    data: "Mapping[str, TaskData]",
) -> list[Contest]:
    """Returns a stage's contests. Raises `UserError` if one cannot be searched in that way."""
    contests = []
    for search, of_search in members.items() if strategy.search != "grid" else ():
        for entrants in entrants_of(of_search).values():
            steps = {run: Steps.of(specs[run], data) for entrant in entrants for run in entrant}
            shortest = min((own.main for own in steps.values() if own.is_known), default=None)
            first = next(iter(entrants.values()))[0]
            trials = None
            if strategy.search == "tpe":
                # Stand-ins that are all one run show that the axes have no effect on it.
                axes = first.space.axes if len(entrants) > 1 else ()
                trials = _trials(axes, first.space.budget)
            ladder = strategy.ladder(len(entrants), shortest) if len(entrants) > 1 else Ladder()
            contests.append(Contest(search, entrants, steps, ladder, trials))
    return contests if any(len(contest.entrants) > 1 for contest in contests) else []


def idle_search_keys(strategy: Strategy, contests: list[Contest]) -> dict[str, str]:
    """Returns the keys of the strategy that change nothing in a sweep with these contests, with the cause."""
    idle = strategy.idle_keys
    if strategy.search != "grid" and not contests:
        idle["sweep.search"] = "no key other than a group, the data or the seed is swept"
    elif strategy.search == "halving" and not any(contest.ladder.shares for contest in contests):
        idle["sweep.search"] = f"no method and task has over sweep.finalists={strategy.finalists} points"
    return idle


def _trials(axes: tuple[Axis, ...], budget: int | None) -> int:
    if axes and not budget:
        raise UserError("sweep.search=tpe needs to know how many points to try. Add budget=20, for example.")
    return int(min(budget or 1, prod(map(_size, axes))))


def _size(axis: Axis) -> float:
    if interval := axis.interval:
        return interval.high - interval.low + 1 if interval.is_whole else inf
    return len(axis.values)
