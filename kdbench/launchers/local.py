"""A queue of jobs over the slots of this machine, or of a SLURM job, each with a warm worker."""

import signal
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from tempfile import TemporaryFile
from typing import Literal

from kdbench.console import counted, log
from kdbench.errors import OUT_OF_MEMORY
from kdbench.launchers.fork_server import KILLED, ForkServer, cause_of_death
from kdbench.launchers.jobs import CROWDED_OUT, Job
from kdbench.launchers.progress import ProgressDisplay
from kdbench.launchers.slots import Slot
from kdbench.launchers.worker import Message

_SECONDS_BETWEEN_DISPLAYS = 0.5
_SECONDS_TO_SAVE = 120

_Memory = Literal["device", "machine"]


class _Worker:
    """The pool's handle on one slot's worker process, with the job that it is doing."""

    def __init__(self, slot: Slot, server: ForkServer) -> None:
        self.pipe, worker_end = Pipe()
        self.slot = slot
        self.job: Job | None = None
        self.neighbours: set[str | None] = set()  # the GPUs of the workers that lived during its job
        self._errors = TemporaryFile()  # noqa: SIM115  # closed by `stop`
        with worker_end:
            self.process = server.start_worker(slot.environment, worker_end, self._errors)

    @property
    def has_died(self) -> bool:
        return self.process.wait(0) is not None

    def give(self, job: Job, may_wait: bool) -> None:
        self.job, self.neighbours = job, set()
        with suppress(OSError):  # if it has died, the next message says so
            self.pipe.send((str(job.path), may_wait))

    def receive(self) -> Message | None:
        """Returns the worker's next message, or None if it has died."""
        with suppress(EOFError, OSError):
            if self.pipe.poll():
                return Message(*self.pipe.recv())
        return None

    def cause_of_death(self) -> str:
        return cause_of_death(self.process, self._errors)

    def shared_memory_behind(self, cause: str | None) -> _Memory | None:
        """Returns which memory its job ran out of, if other workers had a share of it."""
        if cause and cause.startswith(KILLED) and self.neighbours:
            return "machine"
        if cause and cause.startswith(OUT_OF_MEMORY) and self.slot.gpu in self.neighbours:
            return "device"
        return None

    def stop(self) -> None:
        try:
            self.process.wait(_SECONDS_TO_SAVE)
        finally:
            self.process.send_signal(signal.SIGKILL)
            self.process.wait()
            self.pipe.close()
            self._errors.close()


class Pool:
    """Runs jobs on one worker for each slot, and retries alone those that ran out of shared memory."""

    def __init__(self, slots: Sequence[Slot], in_job: bool = False) -> None:
        """Starts the fork server. `in_job` says that this is a SLURM job, which has computed nothing."""
        self._slots, self._in_job = slots, in_job
        self._server = ForkServer(slots[0].environment, from_this_process=in_job)
        self._workers: dict[int, _Worker] = {}  # by slot; started when first needed
        self._warned: set[str | None] = set()

    def describe(self) -> str:
        gpus = dict.fromkeys(slot.gpu for slot in self._slots if slot.gpu)
        where = f"GPU {', '.join(gpu.replace(',', '+') for gpu in gpus)}" if gpus else "the CPU"
        slot = self._slots[0]
        threads = f"{slot.ranks} ranks of " * (slot.ranks > 1) + counted(slot.threads, "thread")
        return f"{counted(len(self._slots), 'slot')} on {where}, with {threads} each"

    def run(self, jobs: Sequence[Job], check: Callable[[], None] = lambda: None) -> list[str | None]:
        """Runs the jobs, and returns each one's cause of failure, or None.

        `check` is called often, and stops the work by raising.
        """
        with ProgressDisplay(jobs) as display:
            crowded_out = self._work_off(jobs, range(len(self._slots)), display, check)
            if self._in_job:  # the launcher gives each a job of its own
                for job in crowded_out:
                    display.end(job, self._crowding)
            else:
                self._try_alone(crowded_out, display, check)
            return [display.causes[job] for job in jobs]

    def close(self) -> None:
        """Stops the workers and their server. A worker that is training saves a checkpoint first."""
        if any(worker.job for worker in self._workers.values()):
            log.info(
                "Waiting for the runs to save." + " Ctrl-C again ends them at once." * (not self._in_job)
            )
        try:
            self._stop_workers()
        finally:
            self._server.close()

    @property
    def _sharing_key(self) -> str:
        gpus = [slot.gpu for slot in self._slots if slot.gpu]
        return "hardware.runs_per_gpu" if self._in_job or len(set(gpus)) < len(gpus) else "hardware.slots"

    @property
    def _crowding(self) -> str:
        return f"{CROWDED_OUT}. Lower {self._sharing_key}."

    def _try_alone(
        self, crowded_out: dict[Job, _Memory], display: ProgressDisplay, check: Callable[[], None]
    ) -> None:
        """Runs each job again with a GPU to itself, or the whole machine if that ran out of memory."""
        gpus = [slot.gpu for slot in self._slots]
        for memory, slots in (("device", sorted(set(map(gpus.index, gpus)))), ("machine", [0])):
            if again := [job for job, exhausted in crowded_out.items() if exhausted == memory]:
                log.info(f"Trying again alone: {counted(len(again), 'run')} that ran out of memory")
                self._stop_workers()  # an idle one holds memory too
                self._work_off(again, slots, display, check, is_last_try=True)
        if rescued := sum(not display.causes[job] for job in crowded_out):
            log.warning(
                f"{counted(rescued, 'run')} ran out of memory beside other runs, and finished alone. "
                f"Lower {self._sharing_key}."
            )

    def _work_off(
        self,
        jobs: Sequence[Job],
        slots: Sequence[int],
        display: ProgressDisplay,
        check: Callable[[], None],
        is_last_try: bool = False,
    ) -> dict[Job, _Memory]:
        """Runs the jobs on `slots`, and returns those that ran out of memory beside others.

        All the rest have ended on the display.
        """
        crowded_out: dict[Job, _Memory] = {}
        queue = deque((job, False) for job in jobs)
        while queue or any(worker.job for worker in self._workers.values()):
            for index in slots:
                if queue and (worker := self._idle_worker(index)):
                    worker.give(*queue.popleft())
            busy = {index: worker for index, worker in self._workers.items() if worker.job}
            for worker in busy.values():
                worker.neighbours |= {
                    other.slot.gpu for other in self._workers.values() if other is not worker
                }
            ready = wait([worker.pipe for worker in busy.values()], _SECONDS_BETWEEN_DISPLAYS)
            check()
            for index, worker in busy.items():
                job = worker.job
                if not job or not (worker.pipe in ready or worker.has_died):
                    continue
                message = self._hear(index, job)
                if message.kind == "claimed":  # another process has it, so it goes last
                    queue.append((job, True))
                elif message.kind == "warning":
                    self._warn_once(job, message.text)
                elif not is_last_try and (memory := worker.shared_memory_behind(message.text)):
                    job.fail(self._crowding)  # stands if there is no other try
                    crowded_out[job] = memory
                else:
                    display.end(job, message.text)
            display.show([worker.job for worker in self._workers.values() if worker.job])
        return crowded_out

    def _idle_worker(self, index: int) -> _Worker | None:
        worker = self._workers.get(index)
        if worker and not worker.job and worker.has_died:
            self._retire(index)
        if index not in self._workers:
            if self._server.has_died:
                self._server.close()
                self._server = ForkServer(self._slots[0].environment)
            self._workers[index] = _Worker(self._slots[index], self._server)
        return None if self._workers[index].job else self._workers[index]

    def _hear(self, index: int, job: Job) -> Message:
        """Returns a worker's next message. A worker's death comes as the end of its job."""
        worker = self._workers[index]
        message = worker.receive()
        if message and message.kind == "warning":
            return message
        worker.job = None
        if message is None:
            cause = worker.cause_of_death()
            self._retire(index)
            if not job.spec.context.prepare_only and job.spec.is_done():
                return Message("ended")
            if cause == KILLED:
                cause += f" Lower {'teacher.' * (job.spec.role == 'teacher')}batch_size or max_length"
                cause += ", or raise hardware.memory_gb." if self._in_job else "."
            return Message("ended", job.fail(cause))
        if message.text and worker.slot.gpu:  # a failure can leave CUDA unusable for the rest of a process
            self._retire(index)
        return message

    def _warn_once(self, job: Job, text: str | None) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning(f"{job.spec.id}: {text}")

    def _retire(self, index: int) -> None:
        worker = self._workers.pop(index)
        worker.process.send_signal(signal.SIGTERM)
        worker.stop()

    def _stop_workers(self) -> None:
        workers, self._workers = list(self._workers.values()), {}
        try:
            for worker in workers:
                worker.process.send_signal(signal.SIGTERM)
            for worker in workers:
                worker.stop()
        finally:
            for worker in workers:
                worker.process.send_signal(signal.SIGKILL)
