"""`kdbench report`: tables, tests and figures from the stored runs."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kdbench.cli.flags import absolute, default_output_dir
from kdbench.cli.report_flags import add_names, add_sources, display_names, split_sources, warn_of_unused
from kdbench.cli.tables import by_cause, show_results
from kdbench.console import counted, log
from kdbench.errors import UserError
from kdbench.runs.store import Store

if TYPE_CHECKING:
    from kdbench.report.results.records import StoredRuns


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "kdbench report",
        description="Writes report.html, results.md, results.tex, results.csv, and each table and figure.",
    )
    add_sources(parser)
    parser.add_argument("--out", "-o", type=absolute, metavar="DIR", help="default: OUTPUT_DIR/report")
    parser.add_argument(
        "--baseline",
        metavar="NAME",
        help="the method, case, row or run to test the others against (default: kd, or else finetune)",
    )
    add_names(parser)
    flags = parser.parse_intermixed_args(arguments)
    names, stored = display_names(flags), _read(flags)

    from kdbench.report.writing import Report

    report = Report.from_runs(stored, flags.baseline, names)
    home = stored.store.root if stored.store else default_output_dir()
    page = report.write(flags.out or home / "report")
    show_results(report.document)
    if damaged := {run: state.detail for run, state in stored.absent.items() if state.state == "damaged"}:
        log.warning(f"skipped {counted(len(damaged), 'damaged run')}:{by_cause(damaged)}")
    for problem in stored.problems[:20]:
        log.warning(problem)
    warn_of_unused(names)
    log.info(f"\nThe report is {page}")
    return 0


def _read(flags: argparse.Namespace) -> "StoredRuns":
    from kdbench.report.results.records import read_store

    folders, files = split_sources(flags.sources)
    if len(folders) > 1:
        raise UserError("a report reads one store. To pool several, kdbench collect them into a file.")
    if not files:
        return read_store(Store(folders[0]), flags.sweep, flags.task)

    from kdbench.report.collected.pooling import narrowed, pooled

    stored = read_store(Store(folders[0])) if folders else None
    return narrowed(pooled(stored, files, flags.encoding), flags.sweep, flags.task)
