"""`kdbench predict`: a student's answers for the rows of a table."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kdbench.cli.flags import (
    RUN_HELP,
    absolute,
    add_device,
    add_output_dir,
    add_reading,
    open_run,
    read_options,
)
from kdbench.console import counted, log
from kdbench.errors import UserError
from kdbench.runs.store import Result, RunFolder, Store
from kdbench.shipping.export_folder import ExportFolder, find_graph, find_model
from kdbench.shipping.writers import check_output, write_table
from kdbench.startup import import_training
from kdbench.tasks.table.files import is_from_excel
from kdbench.tasks.table.formats import locate_table

if TYPE_CHECKING:
    from kdbench.shipping.finished import FinishedRun


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse_args(arguments)
    found, graph = find_model(Store(flags.output_dir), flags.model), None
    if flags.onnx or flags.int8:
        if flags.device == "cuda":
            raise UserError("--device: ONNX runs on the CPU here. Leave out --device, or --onnx and --int8.")
        export, graph = find_graph(found, flags.int8)
        found = found[0], export, found[2]
    location = locate_table(flags.file, "FILE", read_options(flags))
    if flags.out:
        check_output(flags.out)
        if str(flags.out) == location.name:
            raise UserError(f"--out: {flags.out} is the input. Name another file.")

    run = _open(found, graph, flags)

    from kdbench.shipping.predict import TablePredictor

    predictor = TablePredictor.from_table(run, location, flags.text, flags.text_pair)
    # To stderr, since the table may be going to stdout.
    sheet, names = predictor.sheet, " and ".join(map(repr, predictor.columns.text))
    below = f", below the header on {sheet.unit} {sheet.header_at}" * (sheet.header_at > 1)
    print(f"Reading the text from {names}{below}", file=sys.stderr)
    try:
        write_table(flags.out, predictor.header, predictor.batches(), is_from_excel(location))
    except BrokenPipeError:  # as after `| head`
        return 0
    predictor.warn()
    if flags.out:
        log.info(f"Wrote {counted(predictor.rows, 'row')} to {flags.out}")
    return 0


def _open(
    found: tuple[Store, RunFolder, Result], graph: Path | None, flags: argparse.Namespace
) -> "FinishedRun":
    if not isinstance(found[1], ExportFolder):
        return open_run(found, flags)
    import_training()
    from kdbench.shipping.exported import ExportedRun
    from kdbench.training.backend.devices import choose_device
    from kdbench.training.settings import Hardware

    run = ExportedRun(*found, choose_device(Hardware(device="cpu" if graph else flags.device)), graph=graph)
    run.prepare()
    return run


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kdbench predict",
        description="Writes FILE's rows in order, each with its prediction and probabilities.",
    )
    parser.add_argument("model", metavar="MODEL", help=f"{RUN_HELP}; or a folder that export wrote")
    parser.add_argument(
        "file", metavar="FILE", help="a table as task=table reads, or a .txt with one text a line"
    )
    parser.add_argument(
        "--out", "-o", type=absolute, help=".csv, .tsv, .jsonl, .parquet or .xlsx (default: CSV to stdout)"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--onnx", action="store_true", help="use the exported ONNX graph, on the CPU")
    form.add_argument("--int8", action="store_true", help="use the one with 8-bit weights")
    add_reading(parser)
    add_device(parser)
    add_output_dir(parser)
    return parser
