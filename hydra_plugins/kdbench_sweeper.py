"""The sweeper plugin. Hydra finds plugins only here, and imports them in every app, so it stays light."""

from typing import TYPE_CHECKING, Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from kdbench.sweep.compose.composer import ConfigComposer


class KdbenchSweeper(Sweeper):
    """A Hydra sweeper that plans and checks every run, then launches teachers before their students."""

    def __init__(self, params: Any = None) -> None:
        """Ignores `params`. Planning reads them from the config, so a dry run and `prefetch` see them too."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._setup = (hydra_context, task_function, config)

    def sweep(self, arguments: list[str], composer: "ConfigComposer | None" = None) -> Any:
        """Plans and runs the sweep. `composer` has the files that the caller has already read."""
        from kdbench.sweep.launch.sweeper import sweep

        return sweep(arguments, *self._setup, composer)
