"""Takes part in what torchrun has started: its rank 0 launches as usual, and each other process is a host."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import TypeVar

from kdbench.errors import UserError
from kdbench.launchers.ranks.teams import keeping_team

Outcome = TypeVar("Outcome")

_NUMBERS = ("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT")
_launches = count()  # a script may call `kdbench.run` again and again, on every rank alike


@dataclass(frozen=True)
class Torchrun:
    """What torchrun's variables say of this process."""

    size: int
    rank: int
    local_rank: int
    local_size: int
    port: int
    address: str

    @classmethod
    def from_environment(cls) -> "Torchrun | None":
        """Returns None unless WORLD_SIZE is above 1. Raises `UserError` if the others do not go with it."""
        if (size := os.getenv("WORLD_SIZE") or "1") == "1":
            return None
        wrong = [name for name in _NUMBERS if not os.getenv(name, "").isdecimal()]
        if wrong := wrong + ["MASTER_ADDR"] * (not os.getenv("MASTER_ADDR")):
            raise UserError(
                f"WORLD_SIZE={size} says that this is one of several processes, but {', '.join(wrong)} "
                f"{'are' if wrong[1:] else 'is'} not as torchrun sets. Start it with torchrun, or unset "
                "WORLD_SIZE and set hardware.devices_per_run."
            )
        size_, rank, local_rank, local_size, port = (int(os.environ[name]) for name in _NUMBERS)
        if not local_rank < local_size <= size_ or rank >= size_:
            given = ", ".join(f"{name}={os.environ[name]}" for name in _NUMBERS[:4])
            raise UserError(f"{given} do not fit together. Start the command with torchrun.")
        return cls(size_, rank, local_rank, local_size, port, os.environ["MASTER_ADDR"])


def on_first_rank(launch: Callable[[], Outcome]) -> Outcome | None:
    """Calls `launch`. Under torchrun only rank 0 does, and the others train with it and return None."""
    if (torchrun := Torchrun.from_environment()) is None:
        return launch()
    is_fresh = "torch" not in sys.modules

    from kdbench.launchers.fork_server import import_for_forking

    import_for_forking()
    from kdbench.launchers.ranks.meeting import LOOPBACK, Meeting
    from kdbench.launchers.ranks.seats import Place
    from kdbench.launchers.ranks.team import Team

    on_loopback, has_store = torchrun.local_size == torchrun.size, _agent_has_store()
    if torchrun.rank == 0 and not has_store:
        _serve(on_loopback, torchrun.port)
    address = LOOPBACK if on_loopback and not has_store else torchrun.address
    section = f"kdbench/{os.getenv('TORCHELASTIC_RESTART_COUNT', '0')}/{next(_launches)}"
    meeting = Meeting(address, torchrun.port, on_loopback, section)
    place = Place(torchrun.size, range(torchrun.rank, torchrun.rank + 1), torchrun.local_rank, meeting)
    team = Team(place, is_fresh)
    if torchrun.rank:
        with closing(team):
            team.host()
        return None
    with keeping_team(team):
        return launch()


def refuse_torchrun(command: str) -> None:
    """Raises `UserError` if torchrun has started a command that each of its processes would do in full."""
    if Torchrun.from_environment():
        raise UserError(
            f"torchrun can start `kdbench run`, but not `kdbench {command}`. Start it by itself, with "
            "WORLD_SIZE unset."
        )


def _agent_has_store() -> bool:
    return os.getenv("TORCHELASTIC_USE_AGENT_STORE") == "True"


@cache
def _serve(on_loopback: bool, port: int) -> object:
    """Starts the store, for the rest of the process: the hosts may be a launch ahead."""
    from kdbench.launchers.ranks.meeting import serve

    return serve(on_loopback, port)
