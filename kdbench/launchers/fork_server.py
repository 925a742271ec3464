"""A process that imports the training stack once, and forks each worker from itself.

The launcher cannot fork them: it may have used CUDA or OpenMP, and neither works in a forked child.
"""

import atexit
import ctypes
import importlib
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from tempfile import TemporaryFile
from typing import IO

from kdbench.errors import UserError
from kdbench.launchers import worker
from kdbench.startup import import_training

KILLED = "its process was killed, most likely for want of memory."

_SECONDS_BETWEEN_LOOKS = 0.05
_CUDA_ERROR_NOT_INITIALIZED = 3


class Child:
    """A worker's process. Only the server, its parent, can wait for it, and so reports how it ended."""

    def __init__(self, pid: int, reports: Connection) -> None:
        self.pid, self._reports = pid, reports
        self._status: int | None = None

    def wait(self, seconds: float | None = None) -> int | None:
        """Waits, and returns the exit status, or minus the signal that ended it. None if it still lives."""
        if self._status is None and self._reports.poll(seconds):
            try:
                self._status = self._reports.recv()
            except (EOFError, OSError):  # the server was killed, whereupon its workers end too
                self._status = -signal.SIGKILL
            self._reports.close()
        return self._status

    def send_signal(self, number: int) -> None:
        if self.wait(0) is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class ForkServer:
    """The launcher's handle on the server process."""

    def __init__(self, environment: Mapping[str, str], from_this_process: bool = False) -> None:
        """Starts the server.

        `environment` holds what libraries read as they load, such as thread counts.

        `from_this_process` saves the import. It is for a process that has computed nothing yet.
        """
        self._control, server_end = Pipe()
        self._errors = TemporaryFile()  # noqa: SIM115  # closed by `close`
        self._pid: int | None
        # The server keeps them blocked, and a worker unblocks them once it can answer them.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, worker.STOP_SIGNALS)
        try:
            if from_this_process:
                self._process, self._pid = None, _fork(partial(self._serve_as_copy, server_end))
            else:
                self._process = subprocess.Popen(
                    _command("kdbench.launchers.fork_server", server_end.fileno()),
                    env=os.environ | dict(environment) | _search_path(),
                    pass_fds=[server_end.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=self._errors,
                )
                self._pid = self._process.pid
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            server_end.close()

    @property
    def has_died(self) -> bool:
        return self._control.poll()  # it says nothing unasked

    def start_worker(
        self, environment: Mapping[str, str], pipe: Connection, errors: IO[bytes], role: str = worker.__name__
    ) -> Child:
        """Forks a worker that takes its jobs from `pipe` and writes its stderr to `errors`.

        It runs the function `serve` of the module `role`.
        """
        reports, report_writer = Pipe(duplex=False)
        try:
            with report_writer:
                self._control.send((role, dict(environment)))
                for handle in (pipe, errors, report_writer):
                    send_handle(self._control, handle.fileno(), None)
            return Child(self._control.recv(), reports)
        except (EOFError, OSError, RuntimeError):
            cause = last_line(self._errors) or "It was killed, most likely for want of memory."
            raise UserError(f"hardware: the process that starts the workers has ended. {cause}") from None

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        elif self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._pid = None
        self._control.close()
        self._errors.close()

    def _serve_as_copy(self, control: Connection) -> None:
        self._control.close()
        signal.signal(signal.SIGCONT, signal.SIG_DFL)  # submitit would log it once for each process
        serve(control)


def serve(control: Connection) -> None:
    """Forks a worker for each request and reports how each ends, until the launcher is gone."""
    if sys.platform == "linux":
        import_for_forking()
    children: dict[int, Connection] = {}
    with suppress(EOFError, ConnectionError):
        while True:
            if control.poll(_SECONDS_BETWEEN_LOOKS):
                role, environment = control.recv()
                pipe, errors, reports = (recv_handle(control) for _ in range(3))
                inherited = [control, *children.values(), report := Connection(reports, readable=False)]
                pid = _fork(partial(_become_worker, role, environment, pipe, errors, os.getpid(), inherited))
                children[pid] = report
                os.close(pipe)
                os.close(errors)
                control.send(pid)
            while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in children:
                    with children.pop(ended[0]) as report, suppress(OSError):
                        report.send(os.waitstatus_to_exitcode(ended[1]))


def import_for_forking() -> None:
    """Imports the training stack without initialising CUDA.

    Libraries ask for CUDA as they load. PyTorch can answer from NVML, and leave the driver asleep.
    """
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"
    was_set = name in os.environ
    os.environ.setdefault(name, "1")
    import_training()
    if not was_set:
        del os.environ[name]


def can_fork() -> bool:
    """Whether a copy of this process could choose a GPU and use it."""
    if sys.platform != "linux" or sys.modules["torch"].version.hip:
        return False
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:  # nothing has loaded it
        return True
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == _CUDA_ERROR_NOT_INITIALIZED)


def cause_of_death(process: Child, errors: IO[bytes]) -> str:
    """Waits for a worker that has ended without a word, and says why it has."""
    if (status := process.wait() or 0) == -signal.SIGKILL:
        return KILLED
    ending = signal.Signals(-status).name if status < 0 else f"status {status}"
    return f"its process ended with {ending}. {last_line(errors)}".strip()


def last_line(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - 300))
    return file.read().decode(errors="replace").strip().rpartition("\n")[2]


def _become_worker(
    role: str, environment: dict[str, str], pipe: int, errors: int, server: int, inherited: list[Connection]
) -> None:
    for connection in inherited:
        connection.close()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # each run has its own log
    os.dup2(errors, 2)
    os.environ.update(environment)
    if not can_fork():
        os.set_inheritable(pipe, True)
        os.execve(sys.executable, _command(role, pipe, server), os.environ | _search_path())
    os.set_inheritable(pipe, False)
    importlib.import_module(role).serve(Connection(pipe), server)


def _fork(work: Callable[[], None]) -> int:
    """Runs `work` in a forked child, and returns the child's pid.

    The child never returns, and at its end runs only the exit handlers that it has added.
    """
    if pid := os.fork():
        return pid
    status = 1
    try:
        atexit._clear()
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            atexit._run_exitfuncs()
        finally:
            os._exit(status)


def _command(module: str, *arguments: int) -> list[str]:
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def _search_path() -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
    os._exit(0)  # at once, since the workers stop when it is gone
