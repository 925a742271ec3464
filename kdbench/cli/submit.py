"""`kdbench submit`: GLUE's submission zip."""

import argparse
from collections.abc import Sequence

from kdbench.cli.flags import absolute, add_data_dir, add_device, add_output_dir, open_run
from kdbench.errors import UserError
from kdbench.runs.store import Store


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "kdbench submit",
        description="Writes test predictions as the zip that GLUE takes. It uploads nothing.",
    )
    parser.add_argument("runs", nargs="*", metavar="RUN", help="one for each task (default: the best on dev)")
    parser.add_argument("--method", help="choose only among this method's runs")
    parser.add_argument(
        "--out", "-o", type=absolute, metavar="FILE", help="default: OUTPUT_DIR/submission.zip"
    )
    add_data_dir(parser)
    add_device(parser)
    add_output_dir(parser)
    flags = parser.parse_args(arguments)
    store = Store(flags.output_dir)
    found, path = [store.find(name) for name in flags.runs], flags.out or store.root / "submission.zip"
    if path.suffix.lower() != ".zip" or path.is_dir():
        raise UserError(f"--out: cannot write {path}. Name a file that ends in .zip.")
    if found and flags.method:
        raise UserError("--method chooses the runs. Leave it out, or name no RUN.")

    from kdbench.shipping.submit import best_runs, write_submission

    found = found or [(store, *best) for best in best_runs(store, flags.method)]
    write_submission([open_run(run, flags) for run in found], path)
    return 0
