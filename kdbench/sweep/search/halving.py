"""Which points go on from a rung of successive halving (Jamieson and Talwalkar, 2016)."""

from collections.abc import Callable, Hashable, Mapping
from math import ceil
from typing import TypeVar

Entrant = TypeVar("Entrant", bound=Hashable)


def survivors(
    losses: Mapping[Entrant, float], places: int, schedule: Callable[[Entrant], Hashable]
) -> list[Entrant]:
    """Returns the points that take the `places`. A tie goes to the earlier one.

    A low learning rate looks worse early than it ends, and a high one does before it has decayed. So the
    best points of the `schedule`s have first claim, but to half of the places at most. Else a late rung would
    leave the best schedule one place, and its other knobs would be decided by noise.
    """
    ranked = sorted(losses, key=losses.__getitem__)
    leaders: dict[Hashable, Entrant] = {}
    for entrant in ranked:
        leaders.setdefault(schedule(entrant), entrant)
    claims = list(leaders.values())[: ceil(places / 2)]
    chosen = set(list(dict.fromkeys([*claims, *ranked]))[:places])
    return [entrant for entrant in losses if entrant in chosen]
