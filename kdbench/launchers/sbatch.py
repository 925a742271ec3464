"""Tries a request with `sbatch --test-only`, and submits it: both with one script and one environment."""

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdbench.errors import UserError
from kdbench.runs.slurm_queue import read_queue, slurm

# srun, in the job, reads SLURM_* as options, and an allocation sets dozens. These are the site's.
_SITE_VARIABLES = (
    "SLURM_CONF",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
    "SLURM_SACK_",
    "SLURM_UMASK",
    "SLURM_MPI_TYPE",
)
_ALLOCATION_VARIABLES = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_EXECUTOR", "SUBMITIT_FOLDER")
# SBATCH_NAME beats the script. These always go: the launcher relies on its values, and on its count of GPUs.
_RESERVED = (
    "ARRAY_INX",
    "ERROR",
    "JOB_NAME",
    "NO_REQUEUE",
    "OPEN_MODE",
    "OUTPUT",
    "REQUEUE",
    "SIGNAL",
    "WAIT",
)
_GPUS = ("GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK", "GRES")
_MEMORY = ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")  # a job may have only one
# The variables that set a flag or clash with it, where that is not just its name in capitals.
_RIVALS = dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), _MEMORY) | {
    "time": ("TIMELIMIT",),
    "cpus-per-task": ("CPUS_PER_GPU",),
    "bb": ("BURST_BUFFER",),
    "cpu-freq": ("CPU_FREQ_REQ",),
    "switches": ("REQ_SWITCH", "WAIT4SWITCH"),
}
_NOT_ASKED = ("job-name", "output", "error", "open-mode", "signal", "requeue")  # of no interest in a refusal
_NO_ROOM = re.compile(
    r"Resource temporarily unavailable|MaxJobCount|Unable to create job record"  # the cluster's, by version
    r"|(Max|Grp)SubmitJob"  # a QOS's or an association's, as in QOSMaxSubmitJobPerUserLimit
)
_PER_USER_LIMIT = re.compile(r"MaxSubmitJobPerUser|AssocMaxSubmitJob")  # which others' jobs cannot use up


@dataclass(frozen=True)
class Sbatch:
    """One request for resources, which can be checked, tried out and submitted as an array."""

    parameters: dict[str, Any]  # as `request` gives them

    @property
    def logs(self) -> Path:
        return Path(self.parameters["submitit_folder"])

    def check(self) -> None:
        """Asks the cluster whether it could ever run such a job."""
        slurm("sbatch", "--version")
        try:
            self.try_out(1)
        except UserError as error:
            if _PER_USER_LIMIT.search(str(error)) and all(job.has_ended for job in read_queue().values()):
                raise UserError(
                    f"{error}\nYou have no jobs, so that limit allows you none. "
                    "Change hardware.account or hardware.qos, or ask the cluster's staff."
                ) from error
            if lacks_room(error):  # the wave waits for that
                return
            asked = [flag for flag in _flags(self.script()) if _name(flag) not in _NOT_ASKED]
            offers = slurm("sinfo", "--noheader", "--format=%P (%l, %c cpus, %m MB, gres %G)").splitlines()
            raise UserError(
                f"{error}\nThe job asks for {' '.join(asked)}.\n"
                f"The partitions are {'; '.join(offers[:12])}.\n"
                "Change hardware.partition, .account, .minutes, .gpus, .gpu_type, .cpus, .memory_gb or "
                ".nodes."
            ) from error

    def try_out(self, tasks: int) -> None:
        """Raises what sbatch would say to an array of that many. Unlike sbatch, it never waits for room."""
        script = self.script(tasks)
        slurm("sbatch", "--test-only", script=script, environment=environment_for(script, os.environ))

    def submit(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> str:
        """Submits one array, with a task for each call, and returns its id."""
        from submitit.core.utils import FailedJobError

        # submitit takes no environment, and prints a refusal besides raising it.
        with _environment(environment_for(self.script(), os.environ)), redirect_stderr(io.StringIO()):
            try:
                jobs = self._executor().map_array(function, *zip(*calls, strict=True))
            except FailedJobError as error:
                raise UserError(
                    f"hardware=slurm: sbatch says: {' '.join(str(error).split())[:400]}"
                ) from error
            except OSError as error:
                raise UserError(f"output_dir: cannot write to {self.logs} ({error.strerror}).") from error
        return str(jobs[0].job_id).partition("_")[0]

    def as_array(self, name: str, width: int, after: Sequence[str]) -> "Sbatch":
        """Returns the request for an array that runs `width` tasks at once, after the jobs in `after`."""
        more = dict(self.parameters["additional_parameters"])
        if after:
            more["dependency"] = ",".join(
                filter(None, [more.get("dependency"), ":".join(["afterany", *after])])
            )
        for key in ("job-name", "job_name"):  # the queue is read by name
            more.pop(key, None)
        changes = {"job_name": name, "array_parallelism": width, "additional_parameters": more}
        return Sbatch(self.parameters | changes)

    def script(self, tasks: int = 1) -> str:
        """Returns the batch script as submitit will write it."""
        executor = self._executor()
        executor.parameters["map_count"] = tasks if tasks > 1 else None
        return str(executor._make_submission_file_text(executor._submitit_command_str, ""))

    def _executor(self) -> Any:
        """Returns submitit's SlurmExecutor for this request.

        Not AutoExecutor, which takes None for its own default and so keeps `--wckey=submitit`.
        """
        from submitit import SlurmExecutor

        parameters = dict(self.parameters)
        try:
            executor = SlurmExecutor(parameters.pop("submitit_folder"), parameters.pop("max_num_timeout"))
        except RuntimeError as error:
            raise UserError(
                "hardware=slurm: there is no srun on this machine. Use the login node."
            ) from error
        executor.update_parameters(**parameters)
        return executor


def lacks_room(error: UserError) -> bool:
    """Whether sbatch refused because of a limit on the number of jobs."""
    return bool(_NO_ROOM.search(str(error)))


def environment_for(script: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment in which to submit `script`.

    It lacks what would override the script, or leak into the job from an allocation around the launcher.
    """
    names = [_name(flag) for flag in _flags(script)]
    rivals = (rival for name in names for rival in _RIVALS.get(name, (name.upper().replace("-", "_"),)))
    dropped = {f"SBATCH_{name}" for name in (*_RESERVED, *_GPUS, *rivals)}
    if "SLURM_JOB_ID" in environment:
        dropped.add("CUDA_VISIBLE_DEVICES")
    return {
        name: value
        for name, value in environment.items()
        if name not in dropped
        and (name.startswith(_SITE_VARIABLES) or not name.startswith(_ALLOCATION_VARIABLES))
    }


def _flags(script: str) -> list[str]:
    return re.findall(r"^#SBATCH (--.*)$", script, re.MULTILINE)


def _name(flag: str) -> str:
    return flag.removeprefix("--").partition("=")[0]


@contextmanager
def _environment(kept: Mapping[str, str]) -> Iterator[None]:
    dropped = {name: os.environ.pop(name) for name in list(os.environ) if name not in kept}
    try:
        yield
    finally:
        os.environ.update(dropped)
