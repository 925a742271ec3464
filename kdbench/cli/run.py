"""`kdbench run`: one run or a sweep, with Hydra's own flags."""

import argparse
import shlex
from collections.abc import Sequence
from functools import partial

from kdbench.cli.comparison import comparison_tables
from kdbench.cli.completion import complete
from kdbench.cli.tables import by_cause, plain_table, show, show_results
from kdbench.console import counted, log
from kdbench.errors import UserError, first_line
from kdbench.files import CONF
from kdbench.hydra_compat import get_args_parser, run_hydra
from kdbench.launchers.jobs import run_job
from kdbench.launchers.ranks.torchrun import on_first_rank
from kdbench.runs.tracking import sync_advice
from kdbench.runs.wandb_folders import count_unsynced
from kdbench.sweep.compose.axes import command_line_axes, is_param
from kdbench.sweep.compose.composer import ConfigComposer, explained, set_up_hydra
from kdbench.sweep.launch.app import run_sweep
from kdbench.sweep.launch.command_line import likeliest_overrides, read_overrides
from kdbench.sweep.launch.sweeper import SweepResult
from kdbench.sweep.search.stages import expand


def main(arguments: Sequence[str]) -> int:
    parser = get_args_parser()
    result = launch(read_flags(arguments, parser), parser)
    if isinstance(result, int):
        return result
    conclude(result)
    if result.failures:
        log.error(describe_failures(result))
    return 1 if result.failures else 0


def read_flags(arguments: Sequence[str], parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.prog = "kdbench run"
    flags = parser.parse_intermixed_args(arguments)
    if flags.config_path or flags.experimental_rerun:
        raise UserError(
            "--config-path and --experimental-rerun do not apply here. Add files with --config-dir."
        )
    return flags


def launch(flags: argparse.Namespace, parser: argparse.ArgumentParser) -> SweepResult | int:
    """Runs the sweep and returns how it went, or the exit status where it has none to tell of.

    That is where the flags ask only for printing, and on torchrun's later ranks.
    """
    if flags.shell_completion:
        return complete(flags.overrides)
    if flags.help or flags.hydra_help or flags.cfg or flags.info:
        return _ask_hydra(flags, parser)
    if flags.resolve or flags.package:
        raise UserError("--resolve and --package change what --cfg prints. Add --cfg job.")
    return on_first_rank(partial(_sweep, flags)) or 0


def _sweep(flags: argparse.Namespace) -> SweepResult | None:
    composer = _composer(flags)
    return run_sweep(read_overrides(flags.overrides, composer, flags.multirun), composer, flags.multirun)


def _ask_hydra(flags: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    """Hands the flags that only print to Hydra, and returns the exit status."""
    set_up_hydra()
    flags.overrides, flags.multirun = likeliest_overrides(flags.overrides, flags.multirun), False
    if flags.cfg and _is_a_grid(flags):
        raise UserError("--cfg prints one run's config. Give each key one value, or use dry_run=true.")
    if params := list(filter(is_param, flags.overrides)):
        axes = command_line_axes(params, _composer(flags))
        others = [word for word in flags.overrides if word not in params]
        flags.overrides = [*(axis.override(axis.values[0]) for axis in axes), *others]
    # A method's file names few of its terms' keys, but a run takes them all, with or without a +.
    flags.overrides = [
        f"++{text.lstrip('+')}" if text.lstrip("+").startswith("terms.") else text for text in flags.overrides
    ]
    try:
        with explained(""):
            run_hydra(flags, parser, run_job, str(CONF), "config")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _composer(flags: argparse.Namespace) -> ConfigComposer:
    return ConfigComposer.open(flags.config_dir, flags.config_name or "config")


def _is_a_grid(flags: argparse.Namespace) -> bool:
    """Whether the command line gives a key several values. It also refuses unknown keys, as a run would."""
    points = expand(flags.overrides, _composer(flags))
    return any(len(axis.values) > 1 and axis.file is None for axis, _ in points[0].choices)


def conclude(result: SweepResult) -> None:
    """Shows a sweep's results, and writes its report."""
    for table in comparison_tables(result.manifest, result.store, result.failures):
        show(table)
    if result.manifest.max_loss is not None or result.wants_report:
        _time_models(result)
    if result.manifest.max_loss is not None:
        _show_tradeoff(result)
    if result.wants_report:
        _write_report(result)
    if len(result.failures) < len(result.manifest.settings):
        only, *others = result.manifest.final_runs or ["RUN"]
        log.info(
            f"\nModels, predictions and curves are in {result.store.run('RUN' if others else only).path}"
        )
    _advise_sync(result)


def describe_failures(result: SweepResult) -> str:
    causes = by_cause(result.failures)
    return f"{counted(len(result.failures), 'run')} failed. The same command tries again.{causes}"


def _advise_sync(result: SweepResult) -> None:
    """Says how to upload the logs that W&B's server lacks.

    It goes by what the jobs did: each node chooses its own mode, and an upload may have failed at a run's
    end.
    """
    store, manifest = result.store, result.manifest
    folders = [store.sweep(manifest.id), *(store.run(run).path for run in manifest.settings)]
    if waiting := count_unsynced(store.root, folders):
        log.info(f"W&B's server lacks the logs of {counted(waiting, 'run')}. {sync_advice(store.root)}")


def _time_models(result: SweepResult) -> None:
    from kdbench.shipping.timing import time_sweep

    try:
        time_sweep(result.manifest, result.store)
    except Exception as error:  # the runs are stored by now, so this fails none of them
        log.warning(f"some models are not timed: {first_line(error)}")


def _show_tradeoff(result: SweepResult) -> None:
    from kdbench.shipping.tradeoff import tradeoffs

    for tradeoff in tradeoffs(result.manifest, result.store):
        show(plain_table(*tradeoff.table()))
        log.info(tradeoff.verdict())


def _write_report(result: SweepResult) -> None:
    """Writes the store's report and logs the sweep's summary.

    The runs are stored by now, so trouble here fails none of them.
    """
    from kdbench.report.dashboards.summary_run import log_summary
    from kdbench.report.results.records import read_store
    from kdbench.report.writing import Report

    store, manifest = result.store, result.manifest
    try:
        stored = read_store(store)
        store_report = Report.from_runs(stored)
        of_sweep = stored.of_sweep(manifest)
        sweep_report = store_report if of_sweep == stored else Report.from_runs(of_sweep)
        page = store_report.write(store.root / "report")
    except Exception as error:
        log.warning(f"no report was written: {first_line(error)}")
        return
    if any(contrast.p_holm is not None for contrast in sweep_report.contrasts.values()):
        show_results(sweep_report.document)
    log.info(f"\nThe report is {page}")
    if len(sweep_report.study.reading.entries) < len(stored.entries):
        narrowed = shlex.join(["kdbench", "report", str(store.root), "--sweep", manifest.id])
        log.info(
            f"It has all of the store's runs, which its tests correct for. For this sweep alone: {narrowed}"
        )
    log_summary(sweep_report, manifest, result.wandb)
