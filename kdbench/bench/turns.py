"""Runs each side in a process of its own, and lets them take one step each in turn.

So a change in the machine's load hits all alike, none inherits another's memory, and each has its own peak.
"""

import resource
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from kdbench.console import progress_bar
from kdbench.errors import UserError, first_line


@dataclass
class Record:
    """The measurements of one side."""

    seconds: list[float] = field(default_factory=list)  # of each step after the warm-up
    loss: float | None = None  # on the first batch, without dropout
    peak_bytes: int = 0  # resident, or on a GPU allocated there
    scale: float = 1  # from the time of the current turn to that of a step


# A side sets itself up, and then does one step for each number that it draws from the iterator.
Side = Callable[[Iterator[int], Record], None]


def take_turns(
    sides: Mapping[str, Side], warm_up: Sequence[int], steps: int, description: str, fork: bool = False
) -> dict[str, Record]:
    """Runs each side on the batches `warm_up` untimed, then times it on the first `steps` batches.

    With `fork` the sides share one import of the libraries, which is quicker, but lowers their peaks.
    """
    context: Any = get_context("forkserver" if fork else "spawn")
    context.set_forkserver_preload(["kdbench.bench.cases"])
    pipes, processes = {}, []
    try:
        for name, side in sides.items():
            pipes[name], child_end = context.Pipe()
            processes.append(context.Process(target=_serve, args=(side, child_end), daemon=True))
            processes[-1].start()
            child_end.close()
        for name, pipe in pipes.items():
            _receive(name, pipe)
        with progress_bar(description, (len(warm_up) + steps) * len(sides), unit="step") as bar:
            for number in (*warm_up, *range(steps)):
                for name, pipe in pipes.items():
                    pipe.send(number)
                    _receive(name, pipe)
                    bar.update()
        for pipe in pipes.values():
            pipe.send(None)
        records = {name: _receive(name, pipe) for name, pipe in pipes.items()}
        for process in processes:
            process.join()
        return {
            name: replace(record, seconds=record.seconds[len(warm_up) :]) for name, record in records.items()
        }
    finally:
        for process in processes:
            process.kill()
            process.join()


def _receive(name: str, pipe: Connection) -> Record:
    try:
        answer: Record | str = pipe.recv()
    except (EOFError, ConnectionError):
        answer = "its process died, perhaps for want of memory. Try --size small"
    if isinstance(answer, str):
        raise UserError(f"the benchmark's side {name} failed: {answer}")
    return answer


def _serve(side: Side, pipe: Connection) -> None:
    record = Record()

    def turns() -> Iterator[int]:
        pipe.send(record)
        while (number := pipe.recv()) is not None:
            started = time.perf_counter()
            yield number
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            record.seconds.append((time.perf_counter() - started) * record.scale)
            pipe.send(record)

    try:
        side(turns(), record)
        record.peak_bytes = _peak_bytes()
        pipe.send(record)
    except (EOFError, KeyboardInterrupt):
        pass
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        pipe.send(first_line(error))


def _peak_bytes() -> int:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    with suppress(OSError):  # on Linux, getrusage would count the parent's peak too
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return int(status.get("VmHWM", "0").split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
