"""This process's team, which lasts as long as a launch. It imports no PyTorch until a run needs one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kdbench.launchers.ranks.team import Team
    from kdbench.training.spec import RunSpec

_current: "list[Team]" = []  # one at most. Hydra calls a job's function with nothing but its config


def execute_on_ranks(spec: "RunSpec", wait: bool = True, is_fresh: bool = False) -> str | None:
    """Calls `execute`, with as many ranks as the run asks for. `is_fresh` is as for `Team`."""
    from kdbench.training.execute import execute

    if (size := spec.context.hardware.devices_per_run) == 1:
        return execute(spec, wait)
    if not _current:
        from kdbench.launchers.ranks.seats import Place
        from kdbench.launchers.ranks.team import Team

        _current.append(Team(Place(size, range(size)), is_fresh))
    return execute(spec, wait, _current[0].lead)


@contextmanager
def keeping_team(team: "Team | None" = None) -> Iterator[None]:
    """Gives the runs within it that team, or the one that is there. One that began within it ends with it."""
    had_one = bool(_current)
    _current.extend([team] if team else [])
    try:
        yield
    finally:
        if _current and not had_one:
            _current.pop().close()
