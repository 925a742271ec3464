"""`kdbench export`: a student as a Hugging Face folder, and as ONNX."""

import argparse
from collections.abc import Sequence

from kdbench.cli.flags import RUN_HELP, absolute, add_data_dir, add_output_dir, add_table, open_run
from kdbench.cli.tables import plain_table, show
from kdbench.console import log
from kdbench.errors import UserError
from kdbench.runs.store import Store
from kdbench.shipping.export_folder import default_folder


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "kdbench export", description="Writes a student as a Hugging Face folder with a model card."
    )
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--out", "-o", type=absolute, metavar="DIR", help="default: OUTPUT_DIR/exports/ID")
    parser.add_argument("--onnx", action="store_true", help="also ONNX, scored on dev and timed")
    parser.add_argument("--int8", action="store_true", help="also ONNX, and ONNX with 8-bit weights")
    add_data_dir(parser)
    add_table(parser)
    add_output_dir(parser)
    flags = parser.parse_args(arguments)
    if flags.table and not (flags.onnx or flags.int8):
        raise UserError("--table gives the rows on which ONNX is scored. Add --onnx, or leave it out.")
    run = open_run(Store(flags.output_dir).find(flags.run), flags)

    from kdbench.runs.completeness import incomplete_note, incomplete_splits
    from kdbench.shipping.card import forms_table, speed_notes
    from kdbench.shipping.export import export

    folder = flags.out or default_folder(run.store, run.result)
    forms, flaws = export(run, folder, flags.onnx, flags.int8)
    if forms:
        show(plain_table(*forms_table(run, forms)))
        for note in speed_notes(forms):
            log.info(note)
        if incomplete := incomplete_splits(run.result):
            log.info(incomplete_note(incomplete))
    for flaw in flaws:
        log.warning(flaw)
    log.info(f"Wrote {folder}. Its README.md shows how to load it.")
    return 0
