"""Hydra finds plugins only in this package, and imports them in every app, so this one stays light."""

from typing import TYPE_CHECKING, Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from kdbench.sweep.compose.composer import ConfigComposer


class KdbenchSweeper(Sweeper):
    def __init__(self, params: Any = None) -> None:
        """Planning reads `params` from the config, so that a dry run and `prefetch` see them too."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._setup = (hydra_context, task_function, config)

    def sweep(self, arguments: list[str], composer: "ConfigComposer | None" = None) -> Any:
        """`composer` has the files that the caller has already read."""
        from kdbench.sweep.launch.sweeper import sweep

        return sweep(arguments, *self._setup, composer)
