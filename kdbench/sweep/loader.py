"""Hydra's config loader, made to read each file once and to compose nothing again for a job."""

import copy
import pickle
from typing import Any, Self

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig


class ConfigLoader(ConfigLoaderImpl):
    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self.repository = _Repository(search_path)

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """A job differs from its launch only in plain values, such as the path of its spec.

        Composing would cost each job a quarter of a second, and fail a queued one if a file were edited.
        """
        config = copy.deepcopy(master_config)
        given = config.hydra.overrides
        added = [text for text in sweep_overrides if text not in given.task]
        overrides = OverridesParser.create().parse_overrides(added)
        self._apply_overrides_to_config(overrides, config)
        for override in overrides:
            (given.hydra if override.is_hydra_override() else given.task).append(override.input_line)
        return config


class _Repository(ConfigRepository):
    """Hydra copies its repository for each composition, and would parse every file anew."""

    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self._parsed: dict[tuple[str, ...], bytes] = {}  # pickled, since composing changes what it is given

    def __deepcopy__(self, _memo: Any) -> Self:
        return copy.copy(self)

    def load_config(self, config_path: str) -> ConfigResult | None:
        key = (config_path, *(source.full_path() for source in self.sources))
        if key in self._parsed:
            parsed: ConfigResult | None = pickle.loads(self._parsed[key])
        else:
            self._parsed[key] = pickle.dumps(parsed := super().load_config(config_path))
        return parsed
