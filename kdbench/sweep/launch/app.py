"""Drives Hydra as `@hydra.main` would, except that the sweeper sees the overrides before Hydra does.

Hydra alone refuses `method=kd,ckd lambda_wr=0.1,1` as a whole, because kd has no lambda_wr.
"""

from collections.abc import Sequence
from typing import Any, cast

from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode

from kdbench.errors import UserError
from kdbench.escaping import override
from kdbench.hydra_compat import Callbacks
from kdbench.launchers.jobs import run_job
from kdbench.sweep.compose.axes import PARAMS, command_line_axes, group_overrides, is_for_hydra, is_param
from kdbench.sweep.compose.composer import ConfigComposer, explained
from kdbench.sweep.compose.names import PATH_KEYS
from kdbench.sweep.launch.sweeper import SweepResult
from kdbench.sweep.search.stages import expand


def run_sweep(
    overrides: Sequence[str],
    composer: ConfigComposer,
    multirun: bool,
    launcher_of: Sequence[str] | None = None,
) -> SweepResult | None:
    """Runs a sweep or a single run through Hydra. Returns None for a dry run.

    `launcher_of` are another sweep's overrides, whose launcher this one is to use.
    """
    master = composer.master(master_overrides(overrides if launcher_of is None else launcher_of, composer))
    if master.hydra.runtime.choices["hydra/sweeper"] != "kdbench":
        raise UserError(
            "hydra/sweeper: kdbench plans its own sweeps, teachers first. Leave that override out."
        )
    if not (multirun or asks_for_sweep(overrides, composer)):
        _require_one_point(overrides, composer, has_params=bool(master.hydra.sweeper.get("params")))
    if "params" in master.hydra.sweeper:  # else Hydra would resolve them against this config
        master.hydra.sweeper.params = None

    callbacks = Callbacks(master)
    callbacks.on_multirun_start(config=master, config_name=composer.config_name)
    with explained("hydra"):
        sweeper: Any = Plugins.instance().instantiate_sweeper(
            hydra_context=HydraContext(composer.loader, callbacks), task_function=run_job, config=master
        )
        result = cast(SweepResult | None, sweeper.sweep(list(overrides), composer))
    callbacks.on_multirun_end(config=master, config_name=composer.config_name)
    return result


def master_overrides(overrides: Sequence[str], composer: ConfigComposer) -> list[str]:
    """Returns the overrides of the config from which Hydra makes the launcher.

    The file of any group that is not swept counts.
    """
    for_hydra = (word for word in overrides if is_for_hydra(word) and not is_param(word))
    return [*for_hydra, *group_overrides(command_line_axes(overrides, composer))]


def asks_for_sweep(overrides: Sequence[str], composer: ConfigComposer) -> bool:
    """Whether the overrides make a sweep without -m, by a sweep file or by `hydra.mode`."""
    if any(axis.key == "sweep" for axis in command_line_axes(overrides, composer)):
        return True
    return bool(composer.sections(master_overrides(overrides, composer))["hydra"]["mode"] == RunMode.MULTIRUN)


def _require_one_point(overrides: Sequence[str], composer: ConfigComposer, has_params: bool) -> None:
    axes = command_line_axes(overrides, composer)
    if has_params:
        axes += [axis for axis, _ in expand(overrides, composer)[0].choices if axis.file == PARAMS]
    for axis in axes:
        if len(axis.values) > 1:
            whole = ", and no one file has that name" if axis.key in PATH_KEYS else ""
            as_list = "" if whole else f", or write a list as {override(axis.key, ['a', 'b'])}"
            raise UserError(f"{axis}: several values make a sweep{whole}. Add -m{as_list}.")
