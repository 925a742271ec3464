"""A sweep's stages and their searches, and the picks that a search takes from earlier ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from kdbench.errors import UserError
from kdbench.sweep.compose.points import Choice, Point
from kdbench.sweep.compose.run_names import PICK, RUN_KEYS, picked_stages
from kdbench.sweep.search.grid import (
    Grid,
    GridExpander,
    untied,
)
from kdbench.sweep.search.strategy import Strategy
from kdbench.sweep.search.sweep_file import Conditional


@dataclass(frozen=True, eq=False)
class Search:
    """One stage of one group: the points among which one is picked. The last stage's are all kept."""

    grid: Grid
    group: dict[str, Any]  # what sets it apart from the stage's other searches
    parents: "tuple[Search, ...]" = ()
    position: int = 0  # of its stage, in the file
    earlier: "Mapping[str, Search]" = field(default_factory=dict)  # the group's searches before it, by stage

    def named_in(self, point: Point) -> "dict[str, Search]":
        """Returns the searches whose picks one of its points names as `pick:STAGE`, by stage."""
        named = {}
        for axis, value in (choice for choice in point.choices if choice[0].key in RUN_KEYS):
            for stage in (stage for own in (*axis.values, value) for stage in picked_stages(own)):
                if stage not in self.earlier:
                    known = f"Choose from {', '.join(self.earlier)}" if self.earlier else "There is none"
                    raise UserError(
                        f"{axis}: {PICK}{stage} names no earlier stage. {known}. A pick can be named only "
                        "under the `fixed` or `axes` of a later stage."
                    )
                named[stage] = self.earlier[stage]
        return named

    def points(self, picks: "Mapping[Search, Sequence[Choice]]", expander: GridExpander) -> list[Point]:
        """Returns the points of its grid, with the picks of its ancestors pinned."""
        pinned = {choice[0].key: choice for choice in (*untied(self.grid.pinned), *self.inherited(picks))}
        return list(expander.points(replace(self.grid, pinned=list(pinned.values()))))

    def searched(self, point: Point) -> tuple[Choice, ...]:
        """Returns the point's choices among several values of this search's axes, the seed aside."""
        axes = (
            axis.branches.values() if isinstance(axis, Conditional) else [axis] for axis in self.grid.axes
        )
        axis_ids = {
            id(single) for axis in chain(*axes) for single in axis.members or [axis] if single.key != "seed"
        }
        return tuple(
            choice for choice in point.choices if id(choice[0]) in axis_ids and len(choice[0].values) > 1
        )

    def inherited(self, picks: "Mapping[Search, Sequence[Choice]]") -> list[Choice]:
        """Returns the values that earlier searches chose for this one. For each key, the latest wins."""
        in_order = sorted(self._ancestors(), key=lambda search: search.position)
        return list({choice[0].key: choice for search in in_order for choice in picks[search]}.values())

    def _ancestors(self) -> "set[Search]":
        return set(self.parents).union(*(parent._ancestors() for parent in self.parents))


@dataclass
class StageSpec:
    """One stage before planning: which role it trains, whether it ends in picks, and its searches."""

    name: str
    trains: str = "student"
    picks: bool = False
    searches: list[Search] = field(default_factory=list)
    named: set[Search] = field(default_factory=set)  # those whose picked run a later stage builds on
    sources: dict[Search, set[Search]] = field(default_factory=dict)  # on whose picked runs each builds

    @property
    def strategy(self) -> Strategy:
        """How its grids are searched. The stage after a search is run in full."""
        grid = self.searches[0].grid
        return grid.strategy if grid.is_sampled else Strategy()
