"""`kdbench evaluate`: a model's scores on a table, alone or against a teacher, as a gate for a release."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kdbench.cli.flags import (
    MODEL_HELP,
    absolute,
    add_device,
    add_labels,
    add_output_dir,
    add_reading,
    flagged_table,
    require_writable,
)
from kdbench.console import log
from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.runs.store import Store
from kdbench.startup import import_training

if TYPE_CHECKING:
    from kdbench.assessment.limits import Limit
    from kdbench.assessment.names import NamedModel
    from kdbench.assessment.results import Evaluation
    from kdbench.tasks.kinds.answers.base import Rows

FAILED = 1  # the exit status when a figure misses its limit
_MOST_NOTABLE = 1000


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse_args(arguments)
    if flags.unlabeled and (flags.label or flags.against is None):
        raise UserError("--unlabeled gives agreement alone. Use it with --against, and without --label.")
    if not 0 <= flags.top <= _MOST_NOTABLE:
        raise UserError(f"--top: cannot list {flags.top} rows. Give 0 to {_MOST_NOTABLE}.")

    from kdbench.assessment.examples import read_rows
    from kdbench.assessment.limits import Limit
    from kdbench.assessment.names import find_model
    from kdbench.assessment.writing import check_folder
    from kdbench.tasks.table.columns import ColumnHints

    limits = [Limit.parse("min", text) for text in flags.min] + [
        Limit.parse("max", text) for text in flags.max
    ]
    store, location = Store(flags.output_dir), flagged_table(flags.file, "FILE", flags)
    names = {"MODEL": flags.model, "--against": flags.against}
    models = [find_model(name, store, key) for key, name in names.items() if name is not None]
    hints = ColumnHints(flags.text, flags.text_pair, flags.label, labelled=not flags.unlabeled)
    rows = read_rows(
        location, hints, models, store.cache, needs_labels=flags.against is None, classes=flags.labels
    )
    folder = flags.out or _default_folder(store, models, rows, flags)
    check_folder(folder)
    return _report(_evaluate(models, rows, limits, folder, flags), folder)


def _evaluate(
    models: list["NamedModel"], rows: "Rows", limits: list["Limit"], folder: Path, flags: argparse.Namespace
) -> "Evaluation":
    """Does the checks that need torch, and then runs the models."""
    import_training()
    from kdbench.assessment.classifiers import name_outputs, open_classifier
    from kdbench.assessment.evaluation import evaluate
    from kdbench.assessment.examples import match_labels
    from kdbench.assessment.limits import available_measures, with_verdicts
    from kdbench.models.heads import own_classes
    from kdbench.training.backend.devices import choose_device
    from kdbench.training.settings import Hardware

    device = choose_device(Hardware(device=flags.device))
    model = open_classifier(models[0], flags.max_length)
    teacher = open_classifier(models[1], flags.max_length) if models[1:] else None
    if flags.labels is not None:
        model, teacher = name_outputs(model, teacher, flags.labels)
    if teacher and teacher.gives_sigmoid and model.classes == own_classes(teacher.metadata.config):
        teacher = teacher.renamed(model.classes or ())  # as compress names its student's
    if teacher:
        teacher.order(model.classes)
    examples = match_labels(rows, model.classes, flags.decimal)
    for limit in limits:
        limit.check(available_measures(examples.scoring, examples.labels is not None, teacher is not None))
    require_writable(folder)
    for warning in examples.remarks.warnings:
        log.warning(warning)
    log.info("\n".join(examples.remarks.notes))
    return with_verdicts(evaluate(examples, model, teacher, device, flags.top), limits)


def _report(evaluation: "Evaluation", folder: Path) -> int:
    from kdbench.assessment.sections import document_of, in_words, score_notes
    from kdbench.assessment.writing import JSON, write_evaluation
    from kdbench.cli.tables import show_table

    document = document_of(evaluation)
    page = write_evaluation(evaluation, document, folder)
    scores, *details = document.tables
    for table in (*details, scores):  # the scores last, where the eye is
        show_table(table)
    log.info("\n".join([*score_notes(evaluation), f"Wrote {page}, and {JSON} beside it."]))
    for verdict in evaluation.verdicts:
        (log.info if verdict.passed else log.error)(in_words(verdict))
    return 0 if all(verdict.passed for verdict in evaluation.verdicts) else FAILED


def _default_folder(
    store: Store, models: list["NamedModel"], rows: "Rows", flags: argparse.Namespace
) -> Path:
    """Returns a folder that only the same models, read in the same way on the same rows, share."""
    from kdbench.report.document import slug

    versions = [model.source.version for model in models]
    digest = digest_values(versions, rows.texts, rows.cells, flags.labels, flags.max_length, flags.decimal)
    name = slug(f"{Path(models[0].name).name[:40]} {Path(rows.scan.name).stem}")
    return store.root / "evaluations" / f"{name}-{digest[:8]}".lstrip("-")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kdbench evaluate",
        description="Scores a model on a table, alone or against a teacher. It exits with 1 if a figure "
        "misses its limit.",
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "file", metavar="FILE", help="a table as task=table reads; with --against, also a .txt"
    )
    parser.add_argument("--against", metavar="TEACHER", help="a second model, named as MODEL is")
    for side, example in (("min", "accuracy=0.9"), ("max", "ece=0.05")):
        parser.add_argument(
            f"--{side}",
            action="append",
            default=[],
            metavar="METRIC=VALUE",
            help=f"such as {example}; repeatable",
        )
    parser.add_argument(
        "--out", "-o", type=absolute, metavar="DIR", help="default: a folder in OUTPUT_DIR/evaluations"
    )
    parser.add_argument("--top", type=int, default=10, metavar="N", help="rows to list (default: 10)")
    add_labels(parser, "names for a LABEL_0 head's outputs, in their order")
    parser.add_argument(
        "--max-length", type=int, metavar="N", help="in tokens (default: the run's, or the model's limit)"
    )
    parser.add_argument(
        "--label", metavar="COLUMN", help="default: the one used in training, or an obvious one"
    )
    parser.add_argument("--unlabeled", action="store_true", help="take no column as the label")
    add_reading(parser)
    add_device(parser)
    add_output_dir(parser)
    return parser
