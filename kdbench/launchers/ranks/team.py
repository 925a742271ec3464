"""The ranks that one process looks after, from run to run: as rank 0 and their leader, or as a host."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory

from torch import distributed as dist

from kdbench.console import log
from kdbench.errors import UserError, first_line
from kdbench.launchers.fork_server import ForkServer
from kdbench.launchers.ranks.meeting import Meeting, read, wait_until
from kdbench.launchers.ranks.seats import Place
from kdbench.launchers.ranks.supervision import StoppedError, Supervisor, arrive
from kdbench.runs.claims import ClaimedError
from kdbench.training.backend.devices import choose_device
from kdbench.training.distributed.group import Group
from kdbench.training.distributed.joining import abort, is_lost_contact, joined, leave
from kdbench.training.loop.signals import StopRequests
from kdbench.training.spec import RunSpec

_DISMISSED, _GONE = "dismissed", "gone"  # keys of the store, beside the number of each run
_SECONDS_FOR_A_CAUSE, _SECONDS_TO_END = 3, 10
_SECONDS_BETWEEN_LOOKS = 0.1


class Team:
    """This process's part in runs on several devices."""

    def __init__(self, place: Place, is_fresh: bool = False) -> None:
        """`is_fresh` says that this process has computed nothing, so that followers can be copies of it."""
        self._place, self._followers = place, [rank for rank in place.ranks if rank]
        self._server = ForkServer({}, from_this_process=is_fresh) if self._followers else None
        self._runs = count()

    @contextmanager
    def lead(self, spec: RunSpec) -> Iterator[Group]:
        """Starts the other ranks on a run, and yields rank 0's group. Another's failure is raised here."""
        hardware = spec.context.hardware
        hardware = hardware.model_copy(update={"device": choose_device(hardware).type})
        spec, ranks = spec.with_context(hardware=hardware), self._place.seat(0, hardware)
        with ExitStack() as stack:
            stack.callback(leave)  # last, when no other rank is left to wait for
            meeting = self._announce(spec, stack)
            supervisor = stack.enter_context(closing(Supervisor(meeting, partial(abort, ranks))))
            try:
                self._start(supervisor, spec)
                with joined(arrive(meeting, ranks, spec), ranks, meeting.on_loopback):
                    yield ranks
            except BaseException as error:
                failure = _anothers_failure(error, supervisor)
                supervisor.stop()
                abort(ranks)
                if failure:
                    raise UserError(failure) from error
                raise
            leave()
            supervisor.has_finished.wait(_SECONDS_TO_END)

    def host(self) -> None:
        """Starts followers for each run that rank 0 announces, until that is done or a signal has come."""
        assert self._place.meeting is not None
        store = self._place.meeting.open()
        with StopRequests() as stop, suppress(dist.DistError):  # the store may go with rank 0
            for number in map(str, self._runs):
                while not (store.check([number]) or store.check([_DISMISSED]) or stop.pending):
                    wait_until(lambda: stop.pending, _SECONDS_BETWEEN_LOOKS)
                if stop.pending or not (order := read(store, number)):
                    break
                self._host_run(RunSpec.model_validate_json(order), self._place.meeting.within(number), stop)
            store.add(_GONE, 1)

    def close(self) -> None:
        """Ends the fork server, and as rank 0 dismisses the hosts."""
        if self._server:
            self._server.close()
        if self._place.meeting and 0 in self._place.ranks:
            with suppress(dist.DistError):
                store = self._place.meeting.open()
                store.set(_DISMISSED, "")
                wait_until(lambda: store.add(_GONE, 0) >= self._place.hosts, _SECONDS_TO_END)

    def _host_run(self, spec: RunSpec, meeting: Meeting, stop: StopRequests) -> None:
        with closing(Supervisor(meeting)) as supervisor:
            self._start(supervisor, spec)
            while not supervisor.has_finished.wait(_SECONDS_BETWEEN_LOOKS):
                if stop.pending == signal.SIGTERM:  # again and again, since only the training loop heeds it
                    supervisor.send_signal(signal.SIGTERM)

    def _announce(self, spec: RunSpec, stack: ExitStack) -> Meeting:
        """Tells the hosts of a run, and returns where its ranks meet."""
        if self._place.meeting is None:
            folder = stack.enter_context(TemporaryDirectory(prefix="kdbench-", ignore_cleanup_errors=True))
            return Meeting(f"{folder}/ranks")
        number = str(next(self._runs))
        self._place.meeting.open().set(number, spec.model_dump_json())
        return self._place.meeting.within(number)

    def _start(self, supervisor: Supervisor, spec: RunSpec) -> None:
        seats = [self._place.seat(rank, spec.context.hardware) for rank in self._followers]
        supervisor.start(self._living_server, spec, seats)

    def _living_server(self) -> ForkServer:
        assert self._server is not None
        if self._server.has_died:
            self._server.close()
            self._server = ForkServer({})
        return self._server


def _anothers_failure(error: BaseException, supervisor: Supervisor) -> str | None:
    """Returns the cause of the failure of which rank 0's error is only a sign, or None if it is its own."""
    if not isinstance(error, Exception) or isinstance(error, UserError | ClaimedError):
        return None
    is_a_sign = isinstance(error, StoppedError) or is_lost_contact(error)
    failure = supervisor.failure(_SECONDS_FOR_A_CAUSE * is_a_sign)
    if failure and not failure.is_lost_contact:
        log.debug(failure.trace)
        return failure.cause
    if is_a_sign or failure:
        return f"its ranks lost contact ({first_line(error)}). One of them, or its node, may have died."
    return None
