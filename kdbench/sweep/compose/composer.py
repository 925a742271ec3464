"""The YAML files on Hydra's search path: which there are, and what they say alone and composed."""

import os
import re
import shlex
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import version
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ConfigDefault, GroupDefault
from hydra.core.object_type import ObjectType
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from kdbench.errors import UserError, did_you_mean
from kdbench.escaping import override
from kdbench.files import CONF
from kdbench.hydra_compat import ConfigLoader, ConfigLoaderImpl, create_config_search_path
from kdbench.sweep.arithmetic import register_arithmetic

RawConfig = dict[str, Any]


def set_up_hydra() -> None:
    """Sets the global state that `@hydra.main` would, and registers kdbench's resolvers."""
    version.setbase("1.3")
    setup_globals()
    JobRuntime().set("name", "kdbench")
    register_arithmetic()


class ConfigComposer:
    """Lists, reads and composes the config files, and caches what Hydra is slow to give."""

    def __init__(self, loader: ConfigLoaderImpl, config_name: str = "config") -> None:
        self.loader, self.config_name = loader, config_name
        self.options, self.read = cache(self._options), cache(self._read)  # Hydra takes 20 ms a file
        self._composed: dict[tuple[str, ...], tuple[RawConfig, RawConfig]] = {}
        self._spare: dict[tuple[str, ...], DictConfig] = {}

    @classmethod
    def open(cls, config_dir: str | None = None, config_name: str = "config") -> "ConfigComposer":
        """Returns a composer for the built-in configs and, if it is given, the user's `config_dir`."""
        set_up_hydra()
        search_path = create_config_search_path(str(CONF))
        if config_dir is not None:
            if not Path(config_dir).is_dir():
                raise UserError(
                    f"--config-dir: {config_dir} is not a folder. Name the one that holds method/."
                )
            where = f"file://{Path(config_dir).resolve()}"
            search_path.prepend("command-line", where, anchor=SearchPathQuery(provider="schema"))
        return cls(ConfigLoader(search_path), config_name)

    @property
    def user_folders(self) -> list[str]:
        """The folders that `--config-dir` put on the search path."""
        return [source.path for source in self.loader.get_sources() if source.provider == "command-line"]

    def is_group(self, key: str) -> bool:
        return self.loader.repository.group_exists(key)

    def _options(self, group: str) -> list[str]:
        """Returns a group's options, also nested ones such as glue/sst2, which Hydra's listing leaves out."""
        listed = self.loader.repository.get_group_options  # the loader's would copy the repository first
        folders = listed(group, ObjectType.GROUP)
        nested = [f"{folder}/{option}" for folder in folders for option in self.options(f"{group}/{folder}")]
        direct = (name for name in listed(group, ObjectType.CONFIG) if name[0] != "_")
        return sorted({*direct, *nested})

    def check_option(self, group: str, option: str) -> None:
        """Raises `UserError`, with a suggestion, if the group has no such option."""
        options = self.options(group)
        if option.removesuffix(".yaml") not in options:
            same_name = [known for known in options if known.rpartition("/")[2] == option.lower()]
            hint = did_you_mean(same_name[0] if same_name else option, options)
            if not hint and group in ("teacher", "student"):
                hint = f" To name a hub id or a folder, set {group}.checkpoint."
            raise UserError(
                f"{override(group, option)}: there is no such {group}.{hint}\n"
                f"Choose from {', '.join(options)}."
            )

    def _read(self, path: str) -> RawConfig:
        """Returns one file's top-level items, with those of the files it includes and the groups it picks."""
        with explained(f"{path}.yaml"):
            loaded = self.loader.repository.load_config(path)
        if loaded is None:
            return {}
        entries: RawConfig = {}
        for default in loaded.defaults_list or []:
            if isinstance(default, GroupDefault) and default.group:
                entries[default.group.lstrip("/")] = default.value
            elif isinstance(default, ConfigDefault) and default.path and not default.is_self():
                try:
                    entries = _merged(
                        entries, self.read(str(Path("/", path).parent / default.path).lstrip("/"))
                    )
                except RecursionError:
                    raise UserError(f"{path}.yaml includes itself. Mend its defaults.") from None
        content = OmegaConf.to_container(loaded.config)
        if not isinstance(content, dict) or not all(isinstance(key, str) for key in content):
            raise UserError(f"{path}.yaml should hold names with their values, not a list or numbers.")
        if content and loaded.header.get("package") != "_global_":
            raise UserError(f"{path}.yaml sets top-level keys, so it must start with `# @package _global_`.")
        return _merged(entries, cast(RawConfig, content))

    @cached_property
    def knobs(self) -> dict[str, set[str]]:
        """The top-level keys of every method's file."""
        return {method: set(self.read(f"method/{method}")) for method in self.options("method")}

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Composes a config with Hydra. Raises `UserError` if that fails."""
        with explained(shlex.join(overrides)):
            try:
                config = self.loader.load_configuration(self.config_name, list(overrides), RunMode.RUN)
            except KeyError as error:
                if not _is_from_environment(error):
                    raise
                raise UserError(
                    f"hydra.job.env_copy names {error}, which is not set. Export it first."
                ) from error
        # A single run's point has the groups of its launcher's config, so `tree` need not compose it again.
        tree = cast(RawConfig, OmegaConf.to_container(config))
        self._composed[tuple(overrides)] = tree, {key: tree.pop(key, None) for key in ("hydra", "sweep")}
        return config

    def tree(self, groups: Sequence[str]) -> tuple[RawConfig, dict[str, Any]]:
        """Returns the unresolved config for a choice of groups, and every group's option.

        It takes 0.2 s, once for each choice.
        """
        choices = self.sections(groups)["hydra"]["runtime"]["choices"]
        return self._composed[tuple(groups)][0], choices

    def sections(self, overrides: Sequence[str]) -> RawConfig:
        """Returns the unresolved `hydra` and `sweep` sections, which `tree` leaves out."""
        if tuple(overrides) not in self._composed:
            self._spare = {tuple(overrides): self.compose(overrides)}
        return self._composed[tuple(overrides)][1]

    def master(self, overrides: Sequence[str]) -> DictConfig:
        """Returns a config that the caller may change.

        The one that `sections` has just composed serves once.
        """
        return self._spare.pop(tuple(overrides), None) or self.compose(overrides)


def _is_from_environment(error: KeyError) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_locals.get("self") is os.environ


def _merged(earlier: RawConfig, later: RawConfig) -> RawConfig:
    """Merges two configs as Hydra does, except that an axis is replaced whole."""

    def is_section(value: Any) -> bool:
        return isinstance(value, dict) and "by" not in value

    shared = [key for key, value in later.items() if is_section(value) and is_section(earlier.get(key))]
    return earlier | later | {key: _merged(earlier[key], later[key]) for key in shared}


def value_at(node: Any, path: Sequence[str]) -> Any:
    """Returns the value at a path of keys in a raw config, or None."""
    for name in path:
        node = node.get(name) if isinstance(node, dict) else None
    return node


@contextmanager
def explained(subject: str | Callable[[], str]) -> Iterator[None]:
    """Turns what Hydra, OmegaConf and YAML raise into a short message."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        gist = str(error).split("Config search path:")[0].split("See https://")[0].strip()
        if failed := re.match(r"ValueError raised while resolving interpolation: (.*)", gist):
            gist = f"{failed[1]}."
        cause = f"\n{error.__cause__}" if isinstance(error.__cause__, OmegaConfBaseException) else ""
        raise UserError(
            f"{subject() if callable(subject) else subject}: {gist}{cause}".removeprefix(": ")
        ) from error
