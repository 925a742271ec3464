"""`kdbench analyze`: the papers' diagnostics, for one student or several side by side."""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from kdbench.cli.flags import (
    RUN_HELP,
    absolute,
    add_data_dir,
    add_device,
    add_output_dir,
    add_table,
    open_run,
)
from kdbench.cli.report_flags import add_names, display_names, warn_of_unused
from kdbench.cli.tables import show_table
from kdbench.console import log
from kdbench.errors import UserError
from kdbench.report.results.display_names import DisplayNames
from kdbench.report.results.records import RunRecord, StoredRuns, read_record
from kdbench.report.results.status import manifests
from kdbench.runs.analyses import Analysis
from kdbench.runs.store import RunFolder, Store

_MOST_ROWS = 4096  # the heat map and the Gram matrices grow with the square


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse_args(arguments)
    store, names = Store(flags.output_dir), display_names(flags)
    found = {run[1].path: run for run in map(store.find, flags.runs)}
    records = {folder.path.name: _record(folder) for _, folder, _ in found.values()}
    if len(records) < len(found):
        raise UserError("two of these folders have one name. Analyse them one after the other.")
    chosen = flags.teacher and store.find(flags.teacher)
    runs = [open_run(run, flags, needs_weights=False) for run in found.values()]

    from kdbench.analysis.examine import Options, examine
    from kdbench.analysis.teachers import Reference, teacher_of

    given = chosen and Reference(open_run(chosen, flags, needs_weights=False), is_its_teacher=False)
    teachers = [given or teacher_of(run, runs) for run in runs]
    analyses, options = {}, Options(flags.rows, flags.example, flags.top)
    for run, teacher in zip(runs, teachers, strict=True):
        log.info(f"Analysing run {run.result['id']} against {teacher.name}")
        analyses[run.folder.path.name] = examine(run, teacher, options)
        try:
            analyses[run.folder.path.name].save(run.folder)
        except OSError as error:
            log.warning(f"cannot write {run.folder.analysis} ({error.strerror}), so reports will lack it.")
    home = runs[0].store
    stored = StoredRuns(home, manifests(home)[0], records)
    page = _write(stored, analyses, names, flags.out or home.root / "analysis")
    warn_of_unused(names)
    log.info(f"\nThe figures are in {page}. `kdbench report` now includes them.")
    return 0


def _record(folder: RunFolder) -> RunRecord:
    try:
        return read_record(folder)
    except UserError as error:
        raise UserError(f"{folder.path} is damaged: {error}") from error


def _write(stored: StoredRuns, analyses: dict[str, Analysis], names: DisplayNames, folder: Path) -> Path:
    from kdbench.report.results.comparison import Comparison
    from kdbench.report.sections.contents import analysis_of
    from kdbench.report.writing import write_document

    document = analysis_of(Comparison.from_runs(stored, names), analyses)
    for table in document.tables:
        if table.name != "disagreements":
            show_table(table)
    numbers = json.dumps([found.model_dump(mode="json") for found in analyses.values()], ensure_ascii=False)
    return write_document(document, folder, "analysis.html", "analysis", {"analysis.json": numbers + "\n"})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kdbench analyze", description="Holds students against their teachers, by the papers' diagnostics."
    )
    parser.add_argument("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--teacher", metavar="RUN", help="hold them against this run, not their own teacher")
    parser.add_argument("--out", "-o", type=absolute, metavar="DIR", help="default: OUTPUT_DIR/analysis")
    parser.add_argument(
        "--rows",
        type=_between(3, _MOST_ROWS),
        default=512,
        metavar="N",
        help="on how many dev rows hidden states are compared (default: 512)",
    )
    parser.add_argument(
        "--example", type=int, metavar="ROW", help="the dev row, from 0, whose tokens are mapped"
    )
    parser.add_argument(
        "--top", type=_between(0, 1000), default=10, metavar="N", help="disagreements to list (default: 10)"
    )
    add_names(parser)
    add_device(parser)
    add_data_dir(parser)
    add_table(parser)
    add_output_dir(parser)
    return parser


def _between(least: int, most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"should be from {least} to {most}")
        return int(text)

    return count
