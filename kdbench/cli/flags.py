"""The flags that several commands share."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from kdbench.runs.store import Result, RunFolder, Store
from kdbench.startup import import_training

if TYPE_CHECKING:
    from kdbench.shipping.finished import FinishedRun

RUN_HELP = "a run's id, the start of it, or its folder"


def absolute(path: str) -> Path:
    return Path(path).expanduser().resolve()


def default_output_dir() -> Path:
    return absolute(os.getenv("KDBENCH_HOME") or "outputs")


def add_output_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output-dir",
        type=absolute,
        default=default_output_dir(),
        metavar="DIR",
        help="where the runs are (default: $KDBENCH_HOME, or outputs)",
    )


def add_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "output_dir",
        nargs="?",
        type=absolute,
        default=default_output_dir(),
        metavar="OUTPUT_DIR",
        help="default: $KDBENCH_HOME, or outputs",
    )


def add_data_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data-dir", type=absolute, metavar="DIR", help="in place of the run's own data_dir")


def add_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--table",
        type=absolute,
        metavar="FILE",
        help="where the run's task.dev, or without one its task.train, is now",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: auto")


def add_overrides(parser: argparse.ArgumentParser) -> None:
    """Adds a sweep's overrides, and those of Hydra's flags that a copied command may hold."""
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDES", help="those of the sweep")
    parser.add_argument(
        "--multirun", "-m", action="store_true", help="has no effect, so that a command can be copied"
    )
    parser.add_argument("--config-dir", "-cd", metavar="DIR")


def open_run(
    found: tuple[Store, RunFolder, Result], flags: argparse.Namespace, needs_weights: bool = True
) -> "FinishedRun":
    """Opens what `Store.find` found, with the command's flags.

    It imports torch, so a command calls it after its quick checks. Damaged weights are always refused.
    """
    import_training()
    from kdbench.shipping.finished import FinishedRun
    from kdbench.training.backend.devices import choose_device
    from kdbench.training.settings import Hardware

    device = choose_device(Hardware(device=getattr(flags, "device", "cpu")))
    run = FinishedRun(*found, device, getattr(flags, "data_dir", None), getattr(flags, "table", None))
    if needs_weights or run.folder.model.exists():
        run.require_weights()
    return run
