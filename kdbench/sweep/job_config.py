"""Gives Hydra's launchers each job's config without composing the files again."""

import copy

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig


class JobConfigLoader(ConfigLoaderImpl):
    """A job differs from its launch only in plain values, such as the path of its spec.

    Composing would cost every job half a second, and fail one that is still queued when a file is edited.
    """

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config = copy.deepcopy(master_config)
        given = config.hydra.overrides
        added = [text for text in sweep_overrides if text not in given.task]
        overrides = OverridesParser.create().parse_overrides(added)
        self._apply_overrides_to_config(overrides, config)
        for override in overrides:
            (given.hydra if override.is_hydra_override() else given.task).append(override.input_line)
        return config
