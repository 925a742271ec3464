"""Drives Hydra as `@hydra.main` would, except that the sweeper sees the overrides before Hydra does.

Hydra alone refuses `method=kd,ckd lambda_wr=0.1,1` as a whole, because kd has no lambda_wr.
"""

from collections.abc import Sequence
from typing import Any, cast

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from kdbench.errors import UserError
from kdbench.launchers.jobs import run_job
from kdbench.sweep.axes import Axis, command_line_axes, is_for_hydra
from kdbench.sweep.library import Library, explained
from kdbench.sweep.sweeper import Outcome


def run_sweep(
    overrides: Sequence[str], library: Library, multirun: bool, launcher_of: Sequence[str] | None = None
) -> Outcome | None:
    """`launcher_of` are another sweep's overrides, whose launcher this one is to use."""
    axes = command_line_axes(overrides, library)
    master = _master_config(overrides if launcher_of is None else launcher_of, library)
    if master.hydra.runtime.choices["hydra/sweeper"] != "kdbench":
        raise UserError(
            "hydra/sweeper: kdbench plans its own sweeps, teachers first. Leave that override out."
        )
    if not (multirun or master.hydra.mode == RunMode.MULTIRUN or any(axis.key == "sweep" for axis in axes)):
        for axis in axes:
            if len(axis.values) > 1:
                raise UserError(
                    f"{axis}: several values make a sweep. Add -m, or write a list as {axis.key}=[a,b]."
                )

    callbacks = Callbacks(master)
    callbacks.on_multirun_start(config=master, config_name=library.config_name)
    with explained("hydra"):
        sweeper: Any = Plugins.instance().instantiate_sweeper(
            hydra_context=HydraContext(library.loader, callbacks), task_function=run_job, config=master
        )
        outcome = cast(Outcome | None, sweeper.sweep(list(overrides), library))
    callbacks.on_multirun_end(config=master, config_name=library.config_name)
    return outcome


def _master_config(overrides: Sequence[str], library: Library) -> DictConfig:
    """The config from which Hydra makes the launcher."""
    groups = filter(_shapes_the_launcher, command_line_axes(overrides, library))
    chosen = (axis.override(axis.values[0]) for axis in groups)
    return library.compose([*filter(is_for_hydra, overrides), *chosen])


def _shapes_the_launcher(axis: Axis) -> bool:
    """Any group's file may pick a launcher, and the launcher serves the whole sweep."""
    return axis.is_group and len(axis.values) == 1 and axis.values[0] is not None
