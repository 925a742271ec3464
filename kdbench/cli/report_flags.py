"""The flags of the commands that read results or write reports."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kdbench.cli.flags import absolute, default_output_dir
from kdbench.console import log
from kdbench.errors import did_you_mean

if TYPE_CHECKING:
    from kdbench.report.results.display_names import DisplayNames


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        type=absolute,
        metavar="OUTPUT_DIR|CSV",
        help="a store, or files of kdbench collect (default: $KDBENCH_HOME, or outputs)",
    )
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="NAME",
        help="only this sweep, by name or id; may repeat",
    )
    parser.add_argument("--task", metavar="NAME", help="only this task")
    parser.add_argument("--encoding", default="utf-8", help="of the CSV files (default: utf-8)")


def split_sources(sources: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Returns the stores among `sources`, and the files."""
    paths = list(dict.fromkeys(sources)) or [default_output_dir()]
    files = [
        path for path in paths if not path.is_dir() and (path.exists() or path.suffix in (".csv", ".tsv"))
    ]
    return [path for path in paths if path not in files], files


def add_names(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--name",
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="show a method, case, row, task, metric or knob as TEXT; may repeat",
    )
    parser.add_argument("--names", type=absolute, metavar="FILE", help="a YAML file of `NAME: TEXT` lines")


def display_names(flags: argparse.Namespace) -> "DisplayNames":
    from kdbench.report.results.display_names import DisplayNames, read_names

    return DisplayNames(read_names(flags.names, flags.name))


def warn_of_unused(names: "DisplayNames") -> None:
    """Warns of each display name that nothing looked up."""
    for name in names.unused:
        hint = did_you_mean(name, sorted(names.asked))
        log.warning(f"nothing here is called {name}, so its display name is not used.{hint}")
