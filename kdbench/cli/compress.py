"""`kdbench compress`: a small, fast student from a fine-tuned teacher and texts without labels."""

import argparse
import time
from collections.abc import Sequence

from kdbench.cli.flags import (
    MODEL_HELP,
    absolute,
    add_labels,
    add_output_dir,
    add_reading,
    read_options,
    require_writable,
)
from kdbench.cli.tables import plain_table, show
from kdbench.compression.targets import Targets
from kdbench.console import log
from kdbench.errors import UserError
from kdbench.escaping import key_of, override_word
from kdbench.runs.store import Store
from kdbench.shipping.export_folder import earlier_export
from kdbench.startup import import_training

FAILED = 1  # the exit status when the training fails, or the student misses a target
_TAKEN = ("student", "teacher", "task", "output_dir", "sweep", "keep")  # by the arguments
_LEFT = ("task.kind", "task.thresholds")  # to the user
_LAUNCHERS = ("hardware=local", "hardware=slurm", "hydra")
_GRACE = 1.05  # of --minutes


def main(arguments: Sequence[str]) -> int:
    started, flags = time.monotonic(), _parser().parse_intermixed_args(arguments)
    targets = Targets(**{name: getattr(flags, name) for name in Targets.model_fields})
    targets.check()
    _check_arguments(flags)

    from kdbench.assessment.names import find_model
    from kdbench.compression.texts import read_texts
    from kdbench.tasks.table.columns import ColumnHints
    from kdbench.tasks.table.formats import locate_table

    store, reading = Store(flags.output_dir), read_options(flags)
    file = locate_table(flags.texts, "TEXTS", reading)
    dev = locate_table(flags.dev, "--dev", reading) if flags.dev else None
    teacher = find_model(flags.teacher, store, "TEACHER")
    hints = ColumnHints(flags.text, flags.text_pair, flags.label)
    texts = read_texts(file, dev, hints, teacher, store.cache, flags.labels)

    import_training()
    from kdbench.compression.pipeline import Compression

    ended = Compression(
        teacher=teacher,
        overrides=[*texts.overrides, override_word("output_dir", store.root)],
        users_overrides=flags.overrides,
        targets=targets,
        folder=flags.out,
        onnx=flags.onnx,
        labels=flags.labels,
        dev=texts.dev,
        decimal=flags.decimal,
        started=started,
    ).run()
    if ended is None:
        log.error("the training failed. The same command tries again.")
        return FAILED
    (outcome, flaws), minutes = ended, (time.monotonic() - started) / 60
    show(plain_table(*outcome.table()))
    log.info("\n".join(outcome.notes))
    for flaw in flaws:
        log.warning(flaw)
    log.info(f"\nWrote {flags.out} in {minutes:.1f} min. Its README.md shows how to load it.")
    if targets.minutes and minutes > _GRACE * targets.minutes:
        log.warning(f"that is over --minutes {targets.minutes:g}: the machine was slower than at the start.")
    for miss in (misses := outcome.misses(targets)):
        log.error(miss)
    return FAILED if misses else 0


def _check_arguments(flags: argparse.Namespace) -> None:
    for word in flags.overrides:
        if "=" not in word:
            raise UserError(f"{word} is no KEY=VALUE. Give one teacher and one file of texts.")
        key = key_of(word)
        if (key.partition(".")[0] in _TAKEN and key not in _LEFT) or key == "train.primary_metric":
            raise UserError(
                f"{word} sets a key that compress chooses by itself. Leave it out, or use kdbench run "
                "method=compress."
            )
        if word.lstrip("+").startswith(_LAUNCHERS):
            raise UserError(
                f"{word}: compress times and trains in this process. Leave that out, and start it on the "
                "machine that is to train."
            )
    if not flags.dev and (flags.label or flags.decimal):
        raise UserError(
            f"--{'label' if flags.label else 'decimal'} is for --dev. Add that file, or leave the flag out."
        )
    if flags.output_dir.is_relative_to(flags.out):
        raise UserError(
            f"--out: {flags.out} would hold the store, {flags.output_dir}, too. Name another folder."
        )
    earlier_export(flags.out)
    require_writable(flags.out)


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
    add_labels(parser, "names for the teacher's outputs, in their order")
    add_reading(parser)
    add_output_dir(parser)
    return parser
