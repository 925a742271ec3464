"""Starts a process's followers for one run, and ends them all as soon as any rank fails."""

import json
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from tempfile import TemporaryFile

import torch
from torch import distributed as dist

from kdbench.errors import UserError
from kdbench.launchers.fork_server import KILLED, ForkServer, cause_of_death
from kdbench.launchers.ranks import follower
from kdbench.launchers.ranks.follower import Report
from kdbench.launchers.ranks.meeting import SECONDS_TO_ARRIVE, Meeting, read, wait_until
from kdbench.training.backend.devices import choose_device, make_current
from kdbench.training.distributed.group import Ranks
from kdbench.training.spec import RunSpec

# Keys of a run's section of the store. `_STOP` is set with either kind of failure, and at an interruption.
_ARRIVED, _STOP, _CAUSE, _LOST_CONTACT = "arrived", "stop", "cause", "lost contact"
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_TO_SEE_THE_FOLDER = 90  # NFS may show another machine's files late


class StoppedError(Exception):
    """Raised on a rank that waits for the others, if the run has been stopped meanwhile."""


def arrive(meeting: Meeting, ranks: Ranks, spec: RunSpec) -> dist.Store:
    """Waits until all the ranks are ready, and returns the store for their process group."""
    store = meeting.open()
    # A GPU that is full or taken fails here, while the others can still be told.
    make_current(device := choose_device(ranks.place(spec.context.hardware)))
    torch.zeros(1, device=device)
    if not wait_until(lambda: _sees_folder(spec), _SECONDS_TO_SEE_THE_FOLDER):
        raise UserError(
            f"output_dir: rank {ranks.rank} does not see {spec.folder.path}. Name a folder that all the "
            "nodes share."
        )
    store.add(_ARRIVED, 1)
    if not wait_until(
        lambda: store.add(_ARRIVED, 0) == ranks.size or store.check([_STOP]), SECONDS_TO_ARRIVE
    ):
        raise UserError(f"only {store.add(_ARRIVED, 0)} of its {ranks.size} ranks have started.")
    if store.check([_STOP]):
        raise StoppedError
    return dist.PrefixStore("group", store)


def _sees_folder(spec: RunSpec) -> bool:
    with suppress(OSError):
        return spec.context.prepare_only or spec.id in os.listdir(spec.folder.path.parent)  # noqa: PTH208
    return False


class _Follower:
    """The handle on one follower's process."""

    def __init__(self, server: ForkServer, spec: RunSpec, ranks: Ranks, meeting: Meeting) -> None:
        self.pipe, follower_end = Pipe()
        self._rank, self._role = ranks.rank, spec.role
        self._errors = TemporaryFile()  # noqa: SIM115  # closed by `end`
        with follower_end:
            self.process = server.start_worker({}, follower_end, self._errors, follower.__name__)
        with suppress(OSError):  # if it has died, its report says so
            self.pipe.send((spec.model_dump_json(), ranks, meeting))

    def report(self) -> Report:
        """Returns how it has ended, once its pipe is ready."""
        with suppress(EOFError, OSError):
            report = Report(*self.pipe.recv())
            return report._replace(trace=f"On rank {self._rank}:\n{report.trace}")
        cause = cause_of_death(self.process, self._errors)
        advice = f" Lower {'teacher.' * (self._role == 'teacher')}batch_size or max_length." * (
            cause == KILLED
        )
        return Report(f"{cause}{advice} That was rank {self._rank}.")

    def end(self) -> None:
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        self.pipe.close()
        self._errors.close()


class Supervisor:
    """Watches this process's followers, and the store for the others' failures, in a thread."""

    def __init__(self, meeting: Meeting, on_stop: Callable[[], None] = lambda: None) -> None:
        """`on_stop` is called in that thread, after the followers have been ended."""
        self._meeting, self._store, self._on_stop = meeting, meeting.open(), on_stop
        self._followers: list[_Follower] = []
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="kdbench-ranks", daemon=True)
        self.has_finished = threading.Event()  # no follower of its own is left

    def start(self, server: Callable[[], ForkServer], spec: RunSpec, seats: list[Ranks]) -> None:
        try:
            for ranks in seats:
                self._followers.append(_Follower(server(), spec, ranks, self._meeting))
        except UserError as error:
            self.stop(Report(str(error)))
        self._thread.start()

    def stop(self, report: Report = Report()) -> None:  # noqa: B008  # a tuple
        """Makes every process end its followers. Of several causes, the first counts."""
        with suppress(dist.DistError):  # without the store, they stop by themselves
            if report.cause:
                self._store.compare_set(
                    _LOST_CONTACT if report.is_lost_contact else _CAUSE, "", json.dumps(report)
                )
            self._store.set(_STOP, "")

    def failure(self, seconds: float) -> Report | None:
        """Returns the cause that some rank has reported, within that time, or else a loss of contact."""
        with suppress(dist.DistError):
            wait_until(lambda: self._store.check([_CAUSE]), seconds)
            if found := read(self._store, _CAUSE) or read(self._store, _LOST_CONTACT):
                return Report(*json.loads(found))
        return None

    def send_signal(self, number: int) -> None:
        for each in self._followers if not self.has_finished.is_set() else ():
            with suppress(ProcessLookupError):  # by its id, since the thread may be waiting for it
                os.kill(each.process.pid, number)

    def close(self) -> None:
        """Ends the thread, and any follower that is left."""
        self._is_closing.set()
        if self._thread.is_alive():
            self._thread.join()
        for each in self._followers:
            each.end()

    def _watch(self) -> None:
        running = {each.pipe: each for each in self._followers}
        while not self._is_closing.is_set():
            if not running:
                self.has_finished.set()
                self._is_closing.wait(_SECONDS_BETWEEN_LOOKS)
            for pipe in [*running] if running and wait(running, _SECONDS_BETWEEN_LOOKS) else ():
                if pipe.poll() and (report := running.pop(pipe).report()).cause:
                    self.stop(report)
            if self._is_stopped():
                self.has_finished.set()
                for each in running.values():
                    each.process.send_signal(signal.SIGKILL)
                self._on_stop()
                return

    def _is_stopped(self) -> bool:
        with suppress(dist.DistError):
            return bool(self._store.check([_STOP]))
        return True  # the store has gone with rank 0
