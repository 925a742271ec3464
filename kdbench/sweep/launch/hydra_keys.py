"""Finds Hydra's keys that have no effect here, whether the command line or a file sets them."""

import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from kdbench.errors import UserError
from kdbench.sweep.compose.axes import PARAMS, Axis, command_line_axes, is_for_hydra
from kdbench.sweep.compose.composer import ConfigComposer, RawConfig, explained, value_at
from kdbench.sweep.launch.app import master_overrides
from kdbench.sweep.planning.unused_keys import no_effect

_FOLDERS = {
    "run.dir": "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep.dir": "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
}
# What Hydra applies around each job, with the values at which it does nothing.
_AROUND_A_JOB: dict[str, tuple[Any, ...]] = {
    "job.chdir": (False, None),
    "job.env_set": ({},),
    "job.env_copy": ([],),
    "output_subdir": (None,),
}
_BY_ID = "a run's folder is named by its id, inside output_dir"
# Hydra gives these their values, so only the command line shows that the user has set one.
_NEVER_READ = {
    **dict.fromkeys(("job.override_dirname", "job.config"), _BY_ID),
    **dict.fromkeys(("job.id", "job.num", "runtime", "overrides"), "Hydra sets it itself"),
    **dict.fromkeys(("help", "hydra_help"), "only --help and --hydra-help read it"),
    "job.config_name": "--config-name chooses the primary config",
    "searchpath": "it serves only Hydra's own groups. Add other files with --config-dir",
}
_UNDER_HARDWARE = {
    **{key: key for key in ("partition", "account", "qos", "constraint")},
    **{"timeout_min": "minutes", "cpus_per_task": "cpus", "mem_gb": "memory_gb"},
    "array_parallelism": "max_parallel",
}


def check_hydra_keys(overrides: Sequence[str], composer: ConfigComposer) -> list[str]:
    """Returns warnings for the `hydra.` keys that have no effect.

    Raises `UserError` for a key that the sweeper or the launcher lacks, and for another output folder, since
    the runs would not be where the user looks for them.
    """
    chosen, axes = master_overrides(overrides, composer), command_line_axes(overrides, composer)
    sections = composer.sections(chosen)
    hydra = sections["hydra"]
    if hydra["runtime"]["choices"]["hydra/sweeper"] == "kdbench":
        for key in sorted(hydra["sweeper"].keys() - {"_target_", "params"}):
            raise UserError(
                f"hydra.sweeper.{key}: kdbench's sweeper takes only {PARAMS}. To limit the runs at once, set "
                "hardware.slots or hardware.max_parallel."
            )
    if str(hydra["launcher"].get("_target_")).endswith((".BasicLauncher", ".KdbenchLocalLauncher")):
        for key in sorted(hydra["launcher"].keys() - {"_target_"}):
            raise UserError(f"hydra.launcher.{key}: only a cluster's launcher has keys. Add hardware=slurm.")
    unused: dict[str, str] = {}
    for key in (key for key, default in _FOLDERS.items() if value_at(hydra, key.split(".")) != default):
        folder, store = _folders(key, composer.compose(chosen), axes)
        if folder not in (store, Path.cwd()):
            raise UserError(f"hydra.{key}: kdbench keeps all runs in one store. Name it with output_dir.")
        unused |= {} if folder == store else {f"hydra.{key}": _BY_ID}
    given = [
        word.lstrip("+~").partition("=")[0].replace("/", ".") for word in filter(is_for_hydra, overrides)
    ]
    unused |= {f"hydra.{key}": why for key, why in _unused_keys(hydra, given, composer.tree(chosen)[0], axes)}
    unused |= dict(_in_unread_files(sections, axes, composer))
    return no_effect(unused)


def _folders(key: str, master: DictConfig, axes: list[Axis]) -> tuple[Path | None, Path | None]:
    """Returns the folder that Hydra's key names, or None if it does not resolve, and the store's."""
    with explained("output_dir"):
        master.output_dir = next(
            (axis.values[0] for axis in axes if axis.key == "output_dir"), master.output_dir
        )
        store = Path(str(master.output_dir)).expanduser().resolve()
    try:
        return Path(str(OmegaConf.select(master.hydra, key))).expanduser().resolve(), store
    except OmegaConfBaseException:
        return None, store


def _unused_keys(
    hydra: RawConfig, given: list[str], tree: RawConfig, axes: list[Axis]
) -> Iterator[tuple[str, str]]:
    """Yields each key under `hydra` that is set but has no effect, with the reason."""

    def is_given(key: str) -> bool:
        return any(f"{given_key}.".startswith(f"hydra.{key}.") for given_key in given)

    choices = hydra["runtime"]["choices"]
    launcher = choices["hydra/launcher"]
    logs = [
        key for key in ("job_logging", "hydra_logging") if choices[f"hydra/{key}"] != "none" or is_given(key)
    ]
    yield from ((key, why) for key, why in _NEVER_READ.items() if is_given(key))
    if hydra["sweep"]["subdir"] not in ("${hydra.job.num}", "."):
        yield "sweep.subdir", _BY_ID
    if hydra["mode"] == RunMode.RUN and any(len(axis.values) > 1 or axis.key == "sweep" for axis in axes):
        yield "mode", "the other overrides make a sweep"
    for key in _hooks(hydra, "on_run_start", "on_run_end"):
        yield key, "a single run is a sweep of one, which calls on_multirun_start and on_multirun_end"
    if hydra["verbose"] and not logs:
        yield "verbose", "Hydra logs nothing without hydra/job_logging=default. Each run has its run.log"
    if is_given("job.name") and launcher in ("basic", "kdbench_local") and not logs:
        yield "job.name", "runs are named by their ids. task.name and wandb.project name them in reports"
    if launcher == "kdbench_local":
        why = "hardware=local starts its workers without Hydra. They inherit the shell's environment"
        yield from (
            (key, why) for key, inert in _AROUND_A_JOB.items() if value_at(hydra, key.split(".")) not in inert
        )
        yield from ((key, why) for key in logs)
        yield from ((key, why) for key in _hooks(hydra, "on_job_start", "on_job_end"))
    if launcher == "kdbench_slurm":
        if "hydra_logging" in logs:
            yield "hydra_logging", "hardware=slurm submits its jobs without Hydra"
        hardware = tree["hardware"] | {axis.key.removeprefix("hardware."): axis.values[0] for axis in axes}
        for key, hardware_key in _UNDER_HARDWARE.items():
            if is_given(f"launcher.{key}") and hardware.get(hardware_key) is not None:
                yield f"launcher.{key}", f"hardware.{hardware_key} wins"


def _hooks(hydra: RawConfig, *names: str) -> Iterator[str]:
    """Yields the key of each hook among `names` that a configured callback defines."""
    for key, callback in hydra["callbacks"].items():
        with suppress(Exception):  # Hydra names the fault when it makes the callback
            kind = pkgutil.resolve_name(callback["_target_"])
            defined = [
                name for name in names if getattr(kind, name, None) not in (None, getattr(Callback, name))
            ]
            yield from (f"callbacks.{key}.{name}" for name in defined)


def _in_unread_files(
    sections: RawConfig, axes: list[Axis], composer: ConfigComposer
) -> Iterator[tuple[str, str]]:
    """Yields each `sweep` or `hydra` section of a chosen file that nothing reads, with the reason."""
    if sections["sweep"] and not any(axis.key == "sweep" and any(axis.values) for axis in axes):
        yield "a file's `sweep` section", "only the file that sweep=NAME names may have one"
    for axis in (axis for axis in axes if axis.is_group and len(axis.values) > 1):
        for option in filter(None, axis.values):
            with explained(f"{axis.key}/{option}.yaml"):
                loaded = composer.loader.repository.load_config(f"{axis.key}/{option}")
            content = OmegaConf.to_container(loaded.config) if loaded else None
            if isinstance(content, dict) and isinstance(hydra := content.get("hydra"), dict):
                read = {"sweeper", "mode"} if axis.key in ("sweep", "preset") else {"mode"}
                if hydra.keys() - read:
                    yield f"`hydra` in {axis.key}/{option}.yaml", "one launcher serves all of a swept group"
