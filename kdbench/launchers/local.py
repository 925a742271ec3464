"""A queue of jobs over this machine's slots, each with a warm worker."""

import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from tempfile import TemporaryFile

from kdbench.console import counted, log
from kdbench.launchers.board import Board
from kdbench.launchers.jobs import Job
from kdbench.launchers.slots import Slot
from kdbench.launchers.worker import Message

_SECONDS_BETWEEN_DISPLAYS = 0.5
_SECONDS_TO_SAVE = 120


class _Worker:
    def __init__(self, slot: Slot) -> None:
        self.pipe, theirs = Pipe()
        self.job: Job | None = None
        self._errors = TemporaryFile()  # noqa: SIM115  # closed by `stop`
        search_path = os.pathsep.join(filter(None, sys.path))
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "kdbench.launchers.worker",
                    str(theirs.fileno()),
                    str(os.getpid()),
                ],
                env=os.environ | slot.environment | {"PYTHONPATH": search_path},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # each run has its own log
                stderr=self._errors,
            )

    def give(self, job: Job, may_wait: bool) -> None:
        self.job = job
        with suppress(OSError):  # if it has died, the next message says so
            self.pipe.send((str(job.path), may_wait))

    def receive(self) -> Message | None:
        """None if it has died."""
        with suppress(EOFError, OSError):
            if self.pipe.poll():
                return Message(*self.pipe.recv())
        return None

    def cause_of_death(self) -> str:
        if (status := self.process.wait()) == -signal.SIGKILL:
            return (
                "its process was killed, most likely for want of memory. Lower hardware.slots or batch_size."
            )
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - 300))
        last_line = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        ending = signal.Signals(-status).name if status < 0 else f"status {status}"
        return f"its process ended with {ending}. {last_line}".strip()

    def stop(self) -> None:
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_SECONDS_TO_SAVE)
        finally:
            self.process.kill()
            self.process.wait()
            self.pipe.close()
            self._errors.close()


class Pool:
    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots = slots
        self._workers: dict[int, _Worker] = {}  # by slot; started when first needed
        self._warned: set[str | None] = set()

    def describe(self) -> str:
        gpus = dict.fromkeys(slot.gpu for slot in self._slots if slot.gpu)
        where = f"GPU {', '.join(gpus)}" if gpus else "the CPU"
        threads = counted(self._slots[0].threads, "thread")
        return f"{counted(len(self._slots), 'slot')} on {where}, with {threads} each"

    def run(self, jobs: Sequence[Job]) -> list[str | None]:
        """Gives each job's cause of failure."""
        queue = deque((job, False) for job in jobs)
        with Board(jobs) as board:
            while len(board.causes) < len(jobs):
                for index, slot in enumerate(self._slots):
                    if queue and (worker := self._idle_worker(index, slot)):
                        worker.give(*queue.popleft())
                busy = {index: worker for index, worker in self._workers.items() if worker.job}
                ready = wait([worker.pipe for worker in busy.values()], _SECONDS_BETWEEN_DISPLAYS)
                for index, worker in busy.items():
                    if worker.pipe in ready or worker.process.poll() is not None:
                        queue.extend((job, True) for job in self._hear(index, board))
                board.show([worker.job for worker in self._workers.values() if worker.job])
            return [board.causes[job] for job in jobs]

    def close(self) -> None:
        """A worker that is training saves a checkpoint first."""
        workers, self._workers = list(self._workers.values()), {}
        if any(worker.job for worker in workers):
            log.info("Waiting for the runs to save. Ctrl-C again ends them at once.")
        try:
            for worker in workers:
                worker.process.terminate()
            for worker in workers:
                worker.stop()
        finally:
            for worker in workers:
                worker.process.kill()

    def _idle_worker(self, index: int, slot: Slot) -> _Worker | None:
        worker = self._workers.get(index)
        if worker and not worker.job and worker.process.poll() is not None:
            self._retire(index)
        if index not in self._workers:
            self._workers[index] = _Worker(slot)
        return None if self._workers[index].job else self._workers[index]

    def _hear(self, index: int, board: Board) -> list[Job]:
        """Gives the job if another process has it, so that it goes last and the slot stays busy."""
        worker = self._workers[index]
        job, message = worker.job, worker.receive()
        assert job is not None
        if message and message.kind == "warning":
            if message.text not in self._warned:
                self._warned.add(message.text)
                log.warning(f"{job.spec.id}: {message.text}")
            return []
        worker.job = None
        if message is None:
            cause = worker.cause_of_death()
            board.end(
                job, None if not job.spec.context.prepare_only and job.spec.is_done() else job.fail(cause)
            )
        elif message.kind == "claimed":
            return [job]
        else:
            board.end(job, message.text)
        # A failure can leave CUDA unusable for the rest of a process.
        if message is None or (message.text and self._slots[index].gpu):
            self._retire(index)
        return []

    def _retire(self, index: int) -> None:
        worker = self._workers.pop(index)
        worker.process.terminate()
        worker.stop()
