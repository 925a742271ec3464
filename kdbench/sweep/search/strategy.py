"""How a grid is searched: the keys that say so, and the rungs that follow from them."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from kdbench.errors import UserError
from kdbench.runs.rungs import rung_step
from kdbench.schema import Count, Number, Positive, Schema

# The default rungs, by the most points that they serve. A small grid gains little from an early cut, which
# is the least certain, and a large one holds many points that are lost from the start.
_DEFAULT_RUNGS = {16: (0.25, 0.5), 256: (0.1, 0.25, 0.5)}
_RUNGS_OF_LARGE_GRIDS = (0.04, 0.1, 0.25, 0.5)
_REDUCTION, _REDUCTION_OF_LARGE_GRIDS = 4, 5
_FEWEST_STEPS = 10  # before a default rung


def _ascending(shares: tuple[float, ...]) -> tuple[float, ...]:
    if not shares or any(earlier >= later for earlier, later in pairwise((*shares, 1))):
        raise ValueError("should rise, and stay below 1")
    return shares


@dataclass(frozen=True)
class Ladder:
    """The rungs of one contest."""

    shares: tuple[float, ...] = ()  # of a run's steps
    places: tuple[int, ...] = ()  # how many points go on from each

    def before(self, share: float) -> float:
        """Returns the share of the rung before that one, or 0 for the first."""
        return max((earlier for earlier in self.shares if earlier < share), default=0)


class Strategy(Schema):
    """The keys under `sweep` that say how its grids are searched."""

    search: Literal["grid", "halving", "tpe"] = "grid"
    rungs: Annotated[tuple[Positive, ...], AfterValidator(_ascending)] | None = None
    reduction: Annotated[Number, Field(gt=1)] | None = None
    finalists: Count = 3
    parallel: Count = 4  # not the machine's slots, so that every machine proposes the same points
    prune: bool = False

    @property
    def idle_keys(self) -> dict[str, str]:
        """The keys that are set but not read, each with the cause."""
        read = {
            "grid": (),
            "halving": ("rungs", "reduction", "finalists"),
            "tpe": ("parallel", "prune", *(["rungs"] if self.prune else [])),
        }[self.search]
        given = self.model_dump(exclude_defaults=True, exclude={"search", *read})
        cause = f"sweep.search is {self.search}"
        return {
            f"sweep.{key}": "sweep.prune is false" if (key, self.search) == ("rungs", "tpe") else cause
            for key in given
        }

    def ladder(self, points: int, steps: int | None) -> Ladder:
        """Returns the rungs for that many points, whose shortest run has `steps`, if that is known.

        Raises `UserError` if that run is too short for them.
        """
        if self.search == "tpe":  # the same for every budget, so that a larger one only adds trials
            return Ladder(self._shares(max(_DEFAULT_RUNGS), steps) if self.prune else ())
        if self.search == "grid" or points <= self.finalists:
            return Ladder()
        is_large = points > max(_DEFAULT_RUNGS)
        reduction = self.reduction or (_REDUCTION_OF_LARGE_GRIDS if is_large else _REDUCTION)
        shares, places = [], [points]
        for share in self._shares(points, steps):
            if places[-1] > self.finalists:
                shares.append(share)
                places.append(max(self.finalists, min(places[-1] - 1, ceil(places[-1] / reduction))))
        return Ladder(tuple(shares), tuple(places[1:]))

    def _shares(self, points: int, steps: int | None) -> tuple[float, ...]:
        default = next((rungs for most, rungs in _DEFAULT_RUNGS.items() if points <= most), None)
        shares = self.rungs or default or _RUNGS_OF_LARGE_GRIDS
        if steps is None:
            return shares
        if self.rungs:
            at = [rung_step(share, steps) for share in shares]
            if shares[0] * steps >= 1 and len({*at, steps}) > len(at):
                return shares
            raise UserError(
                f"sweep.rungs: a run of {steps} steps is too short for these, which each need a step of "
                "their own. Give fewer or later rungs, or raise epochs."
            )
        if reached := tuple(share for share in shares if rung_step(share, steps) >= _FEWEST_STEPS):
            return reached
        key, otherwise = ("prune=true", "prune=false") if self.prune else ("search=halving", "search=grid")
        raise UserError(
            f"sweep.{key}: a run of {steps} steps is too short to halve, since a rung needs {_FEWEST_STEPS} "
            f"before it. Raise epochs, name your own sweep.rungs, or set sweep.{otherwise}."
        )
