"""`kdbench predict`: a student's answers for the rows of a table."""

import argparse
import sys
from collections.abc import Sequence

from pydantic import ValidationError

from kdbench.cli.flags import RUN_HELP, absolute, add_device, add_output_dir, open_run
from kdbench.console import counted, log
from kdbench.errors import UserError
from kdbench.runs.store import Store
from kdbench.shipping.writers import check_output, write_table
from kdbench.tasks.table.config import ReadOptions
from kdbench.tasks.table.files import is_from_excel
from kdbench.tasks.table.formats import locate_table


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse_args(arguments)
    found = Store(flags.output_dir).find(flags.run)
    location = locate_table(flags.file, "FILE", _read_options(flags))
    if flags.out:
        check_output(flags.out)
        if str(flags.out) == location.name:
            raise UserError(f"--out: {flags.out} is the input. Name another file.")

    from kdbench.shipping.predict import TablePredictor

    predictor = TablePredictor.from_table(open_run(found, flags), location, flags.text, flags.text_pair)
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


def _read_options(flags: argparse.Namespace) -> ReadOptions:
    given = {name: value for name in ReadOptions.model_fields if (value := getattr(flags, name)) is not None}
    try:
        return ReadOptions(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}.") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kdbench predict",
        description="Writes FILE's rows in order, each with its prediction and probabilities.",
    )
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "file", metavar="FILE", help="a table as task=table reads, or a .txt with one text a line"
    )
    parser.add_argument(
        "--out", "-o", type=absolute, help=".csv, .tsv, .jsonl, .parquet or .xlsx (default: CSV to stdout)"
    )
    parser.add_argument(
        "--text", metavar="COLUMN", help="default: the one used in training, or an obvious one"
    )
    parser.add_argument("--text-pair", metavar="COLUMN")
    parser.add_argument("--encoding", help="default: utf-8")
    parser.add_argument("--delimiter", help="a character, or tab")
    parser.add_argument("--quotes", choices=["true", "false"], help="false: quotation marks are plain text")
    parser.add_argument("--sheet", help="of a workbook")
    parser.add_argument("--config", help="of a hub data set")
    add_device(parser)
    add_output_dir(parser)
    return parser
