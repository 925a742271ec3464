"""`kdbench compress`: a small, fast student from a fine-tuned teacher and texts without labels."""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from tempfile import TemporaryFile

from kdbench.cli.flags import MODEL_HELP, absolute, add_output_dir, add_reading, flagged_table
from kdbench.cli.tables import plain_table, show
from kdbench.compression.targets import FEWEST_TEXTS, Targets
from kdbench.console import log
from kdbench.errors import UserError
from kdbench.escaping import override_word
from kdbench.runs.store import Store
from kdbench.shipping.export_folder import earlier_export
from kdbench.startup import import_training

FAILED = 1  # the exit status when the training fails, or the student misses a target
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 1000
# The keys that the arguments set, by how they start.
_TAKEN = ("student", "teacher", "task", "output_dir", "sweep", "keep")


def main(arguments: Sequence[str]) -> int:
    started, flags = time.monotonic(), _parser().parse_intermixed_args(arguments)
    targets = Targets(**{name: getattr(flags, name) for name in Targets.model_fields})
    targets.check()
    for word in flags.overrides:
        if "=" not in word or (key := word.lstrip("+~").partition("=")[0]).partition(".")[0] in _TAKEN:
            why = "is no KEY=VALUE" if "=" not in word else f"sets {key}, which compress chooses by itself"
            raise UserError(f"{word} {why}. Leave it out, or use kdbench run method=compress.")
    if flags.label and not flags.dev:
        raise UserError("--label names a column of --dev. Add that file, or leave the flag out.")
    earlier_export(flags.out)
    # A folder that cannot be written to should not show only after the work.
    TemporaryFile(dir=next(path for path in flags.out.parents if path.exists())).close()

    from kdbench.assessment.examples import read_rows, trained_columns
    from kdbench.assessment.names import find_model
    from kdbench.tasks.table.columns import ColumnHints
    from kdbench.tasks.table.formats import locate_table, reading_keys
    from kdbench.tasks.table.rows import scan_table

    store, texts = Store(flags.output_dir), flagged_table(flags.texts, "TEXTS", flags)
    teacher = find_model(flags.teacher, store, "TEACHER")
    hints = ColumnHints(flags.text, flags.text_pair, labelled=False)
    scan = scan_table(texts, replace(hints, like=trained_columns([teacher], hints)), store.cache)
    if scan.kept < FEWEST_TEXTS:
        raise UserError(
            f"TEXTS: {scan.name} has {scan.kept} texts, and a student needs at least {FEWEST_TEXTS}. "
            "Add more, of the kind that it will see: several thousand are far better."
        )
    dev = None
    if flags.dev:
        location = locate_table(flags.dev, "--dev", texts.reading)
        dev = read_rows(
            location, ColumnHints(flags.text, flags.text_pair, flags.label), [teacher], store.cache
        )
    keys = {
        "task.train": texts.name if texts.split is None else f"{texts.name}:{texts.split}",
        "task.labeled": False,
        "task.dev_share": float(f"{min(_HELD_OUT_SHARE, _MOST_HELD_OUT / scan.kept):.3g}"),
        **dict(zip(("task.text", "task.text_pair"), scan.columns.text, strict=False)),
        **{
            f"task.{key}": getattr(texts.reading, key)
            for key in reading_keys(texts)
            if key in texts.reading.model_fields_set
        },
        "output_dir": str(store.root),
    }
    overrides = ["task=table", *(override_word(key, value) for key, value in keys.items())]
    labels = tuple(name.strip() for name in flags.labels.split(",")) if flags.labels is not None else None

    import_training()
    from kdbench.compression.pipeline import Compression

    ended = Compression(
        teacher, overrides, flags.overrides, targets, flags.out, flags.onnx, labels, dev, started
    ).run()
    if ended is None:
        log.error("the training failed. The same command tries again.")
        return FAILED
    outcome, flaws = ended
    show(plain_table(*outcome.table()))
    log.info("\n".join(outcome.notes))
    for flaw in flaws:
        log.warning(flaw)
    log.info(
        f"\nWrote {flags.out} in {(time.monotonic() - started) / 60:.1f} min. Its README.md shows how to "
        "load it."
    )
    for miss in (misses := outcome.misses(targets)):
        log.error(miss)
    return FAILED if misses else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kdbench compress",
        description="Cuts a small student from a fine-tuned model, trains it on texts without labels, and "
        "writes it as a Hugging Face folder. It exits with 1 if the student misses a target.",
    )
    parser.add_argument("teacher", metavar="TEACHER", help=MODEL_HELP)
    parser.add_argument("texts", metavar="TEXTS", help="a .txt with one text a line, or a table")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="for its run, such as hardware.threads=4"
    )
    parser.add_argument(
        "--out", "-o", type=absolute, required=True, metavar="DIR", help="a new or empty folder"
    )
    targets = parser.add_argument_group("targets, of which it needs one of the first three")
    targets.add_argument(
        "--speedup", type=float, metavar="X", help="at least, in batches of 32 on this machine's CPU"
    )
    targets.add_argument(
        "--size-mb", type=float, metavar="MB", help="at most, for the weights or the --int8 file"
    )
    targets.add_argument(
        "--max-loss", type=float, metavar="SHARE", help="of answers unlike the teacher's, such as 0.03"
    )
    targets.add_argument(
        "--minutes", type=float, metavar="N", help="for all the work; it trains less to keep to it"
    )
    parser.add_argument(
        "--vocabulary", type=int, metavar="N", help="keep that many tokens, for a smaller file"
    )
    parser.add_argument("--onnx", action="store_true", help="also ONNX")
    parser.add_argument("--int8", action="store_true", help="also ONNX, and ONNX with 8-bit weights")
    parser.add_argument("--dev", metavar="FILE", help="a labelled table, on which both are scored at the end")
    parser.add_argument("--label", metavar="COLUMN", help="of --dev (default: an obvious one)")
    parser.add_argument("--labels", metavar="A,B,...", help="names for the teacher's outputs, in their order")
    add_reading(parser)
    add_output_dir(parser)
    return parser
