"""Turns the keys of `task=table` into a task, with what the user should know of their files."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from kdbench.errors import UserError
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.table.columns import ColumnHints
from kdbench.tasks.table.config import FEW_CLASSES, MAX_CLASSES, Columns, ReadOptions, TableFile, TableTask
from kdbench.tasks.table.formats import locate_table
from kdbench.tasks.table.label_checks import check_single_labels, class_doubts, kind_doubts, score_doubts
from kdbench.tasks.table.labels import NO_LABEL_NUMBERS, class_name
from kdbench.tasks.table.rows import ClassIds, TableScan, scan_table, too_many_classes

_ROWS_PER_CLASS = 5  # many whole numbers with fewer rows each may well be scores
_CLASSES_NAMED = 12


@dataclass
class Remarks:
    """The notes and warnings about a user's tables that planning prints."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def on(self, key: str, scan: TableScan) -> None:
        """Adds a note on how the table of `key` was read, and its scan's warnings."""
        columns = scan.columns
        parts = [
            f"text {' + '.join(map(repr, columns.text))}",
            *([f"label {columns.label!r}"] * bool(columns.label)),
        ]
        parts += [f"header on {scan.unit} {scan.header_at}"] * (scan.header_at > 1)
        rows = f"{scan.kept:,}" if scan.kept == scan.rows else f"{scan.kept:,} of the {scan.rows:,}"
        self.notes.append(f"{key}: {rows} rows of {scan.name}; {', '.join(parts)}")
        self.warnings += scan.warnings()


def table_task(config: TableTask, cache_dir: Path, remarks: Remarks) -> TaskConfig:
    """Scans the user's tables, and returns the task that they make. It adds to `remarks`."""
    if config.train is None:
        raise UserError("task.train is not set. Name your file, as task=table task.train=reviews.csv does.")
    locations = {
        split: locate_table(name, f"task.{split}", config.reading)
        for split, name in (("train", config.train), ("dev", config.dev), ("test", config.test))
        if name
    }
    scans: dict[str, TableScan] = {}
    for split, location in locations.items():
        like = scans["train"].columns if scans else None
        scans[split] = scan_table(
            location, ColumnHints(config.text, config.text_pair, config.label, like=like), cache_dir
        )
        remarks.on(location.key, scans[split])

    train = scans["train"]
    has_classes = _has_classes(config, train)
    remarks.warnings += check_single_labels(config, train, has_classes)
    classes = _classes(config, scans, remarks) if has_classes else None
    if classes is None:
        remarks.warnings += [doubt for scan in scans.values() for doubt in score_doubts(scan)]
    elif not (config.labels or train.declared_classes):
        remarks.warnings += class_doubts(train, classes)
        remarks.warnings += () if config.kind else kind_doubts(train, classes)
    files = {
        split: TableFile(
            location=locations[split],
            columns=scan.columns,
            decimal="." if classes else scan.tally.decimal_mark(scan.place, config.decimal),
            totals=tuple(scan.totals),
        )
        for split, scan in scans.items()
    }
    remarks.notes.append(f"task.kind: {_describe(classes)}")
    if "dev" not in files:
        remarks.notes.append(f"task.dev: a fixed, stratified {100 * config.dev_share:g}% of task.train")
    metrics = config.metrics or (("accuracy", "macro_f1") if classes else ("spearman", "pearson"))
    try:
        return TaskConfig(
            name=config.name,
            labels=classes,
            metrics=metrics,
            tables=files,
            dev_share=config.dev_share,
            scores_test=True,
        )
    except ValidationError as error:
        raise UserError(f"task.metrics: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from error


def unread_task(config: TableTask) -> TaskConfig:
    """Returns a stand-in task for a hub data set that a dry run cannot get."""
    location = locate_table(config.train or "", "task.train", config.reading)
    tables = {"train": TableFile(location=location, columns=Columns(text=("text",)))}
    if config.declares_scores:
        return TaskConfig(name=config.name, labels=None, metrics=("spearman",), tables=tables)
    return TaskConfig(
        name=config.name, labels=config.labels or ("0", "1"), metrics=("accuracy",), tables=tables
    )


def unlabeled_file(
    name: str, task: TaskConfig, reading: ReadOptions, cache_dir: Path, remarks: Remarks
) -> TableFile:
    """Scans the table that `task.unlabeled` names, for text columns like the task's."""
    location = locate_table(name, "task.unlabeled", reading)
    scan = scan_table(location, ColumnHints(labelled=False, like=Columns(text=task.text_columns)), cache_dir)
    remarks.on(location.key, scan)
    return TableFile(location=location, columns=scan.columns)


def _has_classes(config: TableTask, train: TableScan) -> bool:
    tally = train.tally
    if config.labels and config.declares_scores:
        raise UserError("task.labels names classes, but task.kind=regression. Leave one of them out.")
    is_declared = config.kind or config.labels or config.combinations or train.declared_classes
    if is_declared or not tally.is_mostly_numbers:
        return not config.declares_scores
    if tally.has_fractions:
        return False
    if FEW_CLASSES < tally.different <= MAX_CLASSES and train.kept < _ROWS_PER_CLASS * tally.different:
        raise UserError(
            f"{train.name}: the column {train.columns.label!r} has {tally.different} different whole "
            "numbers, which may be classes or scores. Set task.kind=classification or "
            "task.kind=regression to say which."
        )
    return True


def _classes(config: TableTask, scans: dict[str, TableScan], remarks: Remarks) -> tuple[str, ...]:
    train = scans["train"]
    if train.tally.different > MAX_CLASSES:
        raise too_many_classes(train)
    seen = train.tally.classes()
    classes = config.labels or tuple(train.declared_classes or seen)
    ids = ClassIds(classes)
    if len(set(classes)) < len(classes):
        raise UserError("task.labels names a class twice. Name each one once.")
    if len({ids.get(cell) for cell in train.tally.counts}) < 2 and len(seen) < 2:
        raise UserError(
            f"{train.name} has a single class, {next(iter(seen))!r}, so there is nothing to learn. "
            "Add rows of another class, or name the right column with task.label."
        )
    if len(seen) == train.kept > FEW_CLASSES:
        raise UserError(
            f"{train.name}: every row has a class of its own in the column {train.columns.label!r}. "
            "Name the right column with task.label."
        )
    for scan in scans.values():
        respelt = []
        for cell, number in scan.tally.first_seen.items():
            if (index := ids.get(cell)) is None:
                if class_name(cell) in NO_LABEL_NUMBERS and not config.labels:
                    raise UserError(
                        f"{scan.place} {number}: {cell} is no class of {train.name}, and may stand for no "
                        "label. Empty those cells to leave their rows out, or name a file that has labels."
                    )
                known = "task.labels" if config.labels else f"{train.name}, so no model could learn it"
                raise UserError(
                    f"{scan.place} {number}: the class {cell[:40]!r} is not in {known}. Mend that label, "
                    "add training rows for it, or list all the classes in task.labels."
                )
            if classes[int(index)] not in (cell, class_name(cell)):
                respelt.append(f"{cell!r} as {classes[int(index)]!r}")
        if respelt:
            remarks.warnings.append(
                f"{scan.name}: labels that differ only in letter case or spaces are one class; read "
                f"{', '.join(respelt[:_CLASSES_NAMED])}. To keep them apart, "
                "list all the classes in task.labels."
            )
    return classes


def _describe(classes: tuple[str, ...] | None) -> str:
    if classes is None:
        return "regression"
    listed = ", ".join(map(repr, classes[:_CLASSES_NAMED])) + (
        ", ..." if len(classes) > _CLASSES_NAMED else ""
    )
    hint = "; for scores, set task.kind=regression" if all(map(str.isdigit, classes[2:] or "x")) else ""
    return f"classification into {len(classes)} classes ({listed}){hint}"
