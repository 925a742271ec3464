"""Reads the files that `kdbench compress` is given, before torch loads, and turns them into a task's keys."""

from dataclasses import dataclass, replace
from pathlib import Path

from kdbench.assessment.examples import read_rows, trained_columns
from kdbench.assessment.names import NamedModel
from kdbench.compression.targets import FEWEST_TEXTS
from kdbench.console import log
from kdbench.errors import UserError
from kdbench.escaping import override_word
from kdbench.tasks.kinds.answers.base import Rows
from kdbench.tasks.table.columns import ColumnHints
from kdbench.tasks.table.config import Location
from kdbench.tasks.table.formats import open_sheet, reading_keys
from kdbench.tasks.table.task import Remarks

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 1000


@dataclass(frozen=True)
class Texts:
    """The texts to learn from, and the labelled rows to score on."""

    overrides: list[str]  # that make a task of the texts
    dev: Rows | None


def read_texts(
    texts: Location,
    dev: Location | None,
    hints: ColumnHints,
    teacher: NamedModel,
    cache_dir: Path,
    classes: tuple[str, ...] | None = None,
) -> Texts:
    """Checks both files, and says how it reads the texts. A flag need only suit one of the two."""
    given = texts.reading.model_fields_set
    if unused := given.difference(*(reading_keys(table) for table in (texts, dev) if table)):
        raise UserError(f"--{min(unused)} has no effect on a table such as {texts.name}. Leave it out.")
    own = ColumnHints(hints.text, hints.text_pair, labelled=False)
    if dev and len(open_sheet(texts, own.names, cache_dir).header) == 1:  # so the names are for --dev
        own = ColumnHints(labelled=False)
    scan = teacher.form.scan(texts, replace(own, like=trained_columns([teacher], own)), cache_dir)
    if scan.kept < FEWEST_TEXTS:
        raise UserError(
            f"TEXTS: {scan.name} has {scan.kept} texts, and a student needs at least {FEWEST_TEXTS}. "
            "Add more, of the kind that it will see: several thousand are far better."
        )
    rows = read_rows(dev, hints, [teacher], cache_dir, classes=classes) if dev else None
    if rows and len(rows.scan.columns.text) != len(scan.columns.text):
        raise UserError(
            "--dev and TEXTS differ in their texts a row. Name the columns with --text and --text-pair."
        )
    remarks = Remarks()
    remarks.on("TEXTS", scan)
    log.info("\n".join(remarks.notes))  # its warnings come with the run's plan
    keys = {
        "task.train": texts.name if texts.split is None else f"{texts.name}:{texts.split}",
        "task.labeled": False,
        **teacher.form.task_keys,
        "task.dev_share": float(f"{min(_HELD_OUT_SHARE, _MOST_HELD_OUT / scan.kept):.3g}"),
        **dict(zip(("task.text", "task.text_pair"), scan.columns.text, strict=False)),
        **{f"task.{key}": getattr(texts.reading, key) for key in reading_keys(texts) if key in given},
    }
    return Texts(["task=table", *(override_word(key, value) for key, value in keys.items())], rows)
