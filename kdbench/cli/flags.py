"""The flags that several commands share."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from kdbench.errors import UserError
from kdbench.runs.store import Result, RunFolder, Store
from kdbench.startup import import_training

if TYPE_CHECKING:
    from kdbench.shipping.finished import FinishedRun
    from kdbench.tasks.table.config import Location, ReadOptions

RUN_HELP = "a run's id, the start of it, or its folder"
MODEL_HELP = f"{RUN_HELP}; a Hugging Face folder; or a hub id"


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


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that say how to open a table, and which columns hold its texts."""
    parser.add_argument(
        "--text", metavar="COLUMN", help="default: the one used in training, or an obvious one"
    )
    parser.add_argument("--text-pair", metavar="COLUMN")
    parser.add_argument("--encoding", help="default: utf-8")
    parser.add_argument("--delimiter", help="a character, or tab")
    parser.add_argument("--quotes", choices=["true", "false"], help="false: quotation marks are plain text")
    parser.add_argument("--sheet", help="of a workbook")
    parser.add_argument("--config", help="of a hub data set")


def add_labels(parser: argparse.ArgumentParser, purpose: str) -> None:
    """Adds the flags that say what a model's outputs and a table's labels mean."""

    def names(text: str) -> tuple[str, ...]:
        return tuple(name.strip() for name in text.split(","))

    parser.add_argument("--labels", type=names, metavar="A,B,...", help=purpose)
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="of scores: a point or a comma")


def require_writable(folder: Path) -> None:
    """Raises UserError unless `--out` can be written to, which should not show only after the work."""
    try:
        TemporaryFile(dir=next(path for path in (folder, *folder.parents) if path.exists())).close()
    except OSError as error:
        raise UserError(
            f"--out: cannot write to {folder} ({error.strerror}). Name another folder."
        ) from error


def read_options(flags: argparse.Namespace) -> "ReadOptions":
    """Returns the options that the flags of `add_reading` give."""
    from pydantic import ValidationError

    from kdbench.tasks.table.config import ReadOptions

    given = {name: value for name in ReadOptions.model_fields if (value := getattr(flags, name)) is not None}
    try:
        return ReadOptions(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}.") from error


def flagged_table(name: str, key: str, flags: argparse.Namespace) -> "Location":
    """Finds the table of the argument `key`, and refuses a flag of `add_reading` that its format ignores."""
    from kdbench.tasks.table.formats import locate_table, reading_keys

    reading = read_options(flags)
    location = locate_table(name, key, reading)
    if unused := sorted(reading.model_fields_set - set(reading_keys(location))):
        raise UserError(f"--{unused[0]} has no effect on a table such as {location.name}. Leave it out.")
    return location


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
