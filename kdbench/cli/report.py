"""`kdbench report`: tables, tests and figures from the stored runs."""

import argparse
from collections.abc import Sequence

from kdbench.cli.flags import absolute, add_store
from kdbench.cli.tables import by_cause, show_results
from kdbench.console import counted, log
from kdbench.runs.store import Store


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "kdbench report",
        description="Writes report.html, results.md, results.tex, results.csv and figures.",
    )
    add_store(parser)
    parser.add_argument("--out", "-o", type=absolute, metavar="DIR", help="default: OUTPUT_DIR/report")
    parser.add_argument(
        "--baseline",
        metavar="NAME",
        help="the method, case, row or run to test the others against (default: kd, or else finetune)",
    )
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="NAME",
        help="only this sweep, by name or id; may repeat",
    )
    parser.add_argument("--task", metavar="NAME", help="only this task")
    flags = parser.parse_args(arguments)

    from kdbench.report.entries import read_store

    store = Store(flags.output_dir)
    reading = read_store(store, flags.sweep, flags.task)

    from kdbench.report.writing import Report

    report = Report.of(reading, flags.baseline)
    page = report.write(flags.out or store.root / "report")
    show_results(report.document)
    if damaged := {run: own.detail for run, own in reading.absent.items() if own.state == "damaged"}:
        log.warning(f"skipped {counted(len(damaged), 'damaged run')}:{by_cause(damaged)}")
    for problem in reading.problems[:20]:
        log.warning(problem)
    log.info(f"\nThe report is {page}")
    return 0
