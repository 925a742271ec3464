"""Connects Hydra's launcher interface to the local pool and to SLURM."""

from collections.abc import Callable, Sequence
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn

from kdbench.console import log
from kdbench.hydra_compat import completed_job
from kdbench.launchers.jobs import Job, override_for
from kdbench.runs.store import Store

Overrides = Sequence[Sequence[str]]


class LocalLaunches:
    """Launches waves on one local pool. Its workers stay warm from one wave to the next, until `close`."""

    def __init__(self) -> None:
        self._pool: Any = None

    def launch(self, overrides: Overrides) -> list[JobReturn]:
        from kdbench.launchers.local import Pool
        from kdbench.launchers.slots import divide_machine

        jobs = list(map(Job.from_overrides, overrides))
        if self._pool is None:
            context = jobs[0].spec.context
            self._pool = Pool(divide_machine(context.hardware, context.slots))
            log.info(f"\n{self._pool.describe()}")
        return list(map(completed_job, self._pool.run(jobs)))

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


def launch_on_slurm(
    launcher: Callable[..., Any], parameters: dict[str, Any], overrides: Overrides
) -> list[JobReturn]:
    """Submits one wave to SLURM and waits for its end. `parameters` are those of Hydra's `launcher`."""
    from kdbench.launchers.sbatch import Sbatch
    from kdbench.launchers.slurm import SlurmWave
    from kdbench.launchers.slurm_feeder import Feeder
    from kdbench.launchers.slurm_request import request, students_per_job

    jobs = list(map(Job.from_overrides, overrides))
    spec, common, state = jobs[0].spec, overrides[0][:-1], Singleton.get_state()

    def arguments(group: Sequence[Job]) -> tuple[Any, ...]:
        """Returns the arguments of one array task, as Hydra's submitit launcher passes them."""
        return [*common, override_for(group)], "hydra.sweep.dir", 0, "", state

    cluster, slots = spec.context.cluster, spec.context.slots
    is_student = spec.role == "student" and not spec.context.prepare_only
    sbatch = Sbatch(request(parameters, cluster, slots, is_student, spec.context.hardware.devices_per_run))
    runs_per_job = students_per_job(cluster, slots) if is_student else 1
    feeder = Feeder(Store(spec.context.output_dir), sbatch, launcher, arguments, runs_per_job)
    return list(map(completed_job, SlurmWave(feeder).run(jobs)))
