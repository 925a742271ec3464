"""Launchers that are copies of the test's process, which spares each the import of PyTorch."""

import os
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from kdbench.cli import main
from tests.support.launching import until


class ForkedLaunch:
    """`kdbench run` in a session of its own, with its output in a file, or on the descriptor `stdout`."""

    def __init__(self, bench, *overrides, stdout=None):
        self._log = bench.output_dir.parent / f"launch-{os.urandom(4).hex()}.log"
        self._log.touch()
        self._status = None
        self.pid = os.fork()
        if self.pid:
            return
        status = 99
        try:
            os.setsid()
            sys.stdout = sys.stderr = self._log.open("a", buffering=1)
            if stdout is not None:
                os.dup2(stdout, 1)
                sys.stdout = os.fdopen(1, "w")
            status = main(["run", *bench.arguments(*overrides)])
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    @property
    def output(self):
        return self._log.read_text()

    def poll(self):
        if self._status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status

    def wait(self):
        until(lambda: self.poll() is not None, 300)
        return self._status

    def kill(self):
        """The launcher alone."""
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
        return self.wait()

    def signal_all(self, number):
        """As a terminal does."""
        os.killpg(self.pid, number)

    def processes(self):
        """Those of its session that live."""
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, _, session, *_ = path.read_text().rpartition(")")[2].split()
                found += [int(path.parent.name)] if int(session) == self.pid and state != "Z" else []
        return found
