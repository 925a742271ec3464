"""The launchers of `hardware=local` and `slurm`. Hydra imports this in every app, so it stays light."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher


class KdbenchLocalLauncher(Launcher):
    """A Hydra launcher that runs jobs in parallel on the slots of this machine."""

    def setup(self, **_context: Any) -> None:
        from kdbench.launchers.plugins import LocalLaunches

        self.launches = LocalLaunches()

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self.launches.launch(job_overrides)


class KdbenchSlurmLauncher(BaseSubmititLauncher):  # type: ignore[misc]  # its package has no types
    """A Hydra launcher that submits jobs to SLURM.

    On the nodes it is Hydra's submitit launcher. On the login node it can attach to queued jobs, and never
    blocks on sacct.
    """

    _EXECUTOR = "slurm"

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from kdbench.launchers.plugins import launch_on_slurm

        return launch_on_slurm(self, self.params, job_overrides)
