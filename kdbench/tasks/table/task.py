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
from kdbench.tasks.table.rows import ClassIds, TableScan, survey, too_many_classes

_ROWS_PER_CLASS = 5  # many whole numbers with fewer rows each may well be scores
_CLASSES_NAMED = 12


@dataclass
class Remarks:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def on(self, key: str, found: TableScan) -> None:
        columns = found.columns
        parts = [
            f"text {' + '.join(map(repr, columns.text))}",
            *([f"label {columns.label!r}"] * bool(columns.label)),
        ]
        parts += [f"header on {found.unit} {found.header_at}"] * (found.header_at > 1)
        rows = f"{found.kept:,}" if found.kept == found.rows else f"{found.kept:,} of the {found.rows:,}"
        self.notes.append(f"{key}: {rows} rows of {found.name}; {', '.join(parts)}")
        self.warnings += found.warnings()


def table_task(keys: TableTask, cache_dir: Path, remarks: Remarks) -> TaskConfig:
    if keys.train is None:
        raise UserError("task.train is not set. Name your file, as task=table task.train=reviews.csv does.")
    locations = {
        split: locate_table(name, f"task.{split}", keys.reading)
        for split, name in (("train", keys.train), ("dev", keys.dev), ("test", keys.test))
        if name
    }
    surveys: dict[str, TableScan] = {}
    for split, location in locations.items():
        like = surveys["train"].columns if surveys else None
        surveys[split] = survey(
            location, ColumnHints(keys.text, keys.text_pair, keys.label, like=like), cache_dir
        )
        remarks.on(location.key, surveys[split])

    train = surveys["train"]
    has_classes = _has_classes(keys, train)
    remarks.warnings += check_single_labels(keys, train, has_classes)
    classes = _classes(keys, surveys, remarks) if has_classes else None
    if classes is None:
        remarks.warnings += [doubt for found in surveys.values() for doubt in score_doubts(found)]
    elif not (keys.labels or train.declared_classes):
        remarks.warnings += class_doubts(train, classes)
        remarks.warnings += () if keys.kind else kind_doubts(train, classes)
    files = {
        split: TableFile(
            location=locations[split],
            columns=found.columns,
            decimal="." if classes else found.tally.decimal_mark(found.place, keys.decimal),
            totals=tuple(found.totals),
        )
        for split, found in surveys.items()
    }
    remarks.notes.append(f"task.kind: {_describe(classes)}")
    if "dev" not in files:
        remarks.notes.append(f"task.dev: a fixed, stratified {100 * keys.dev_share:g}% of task.train")
    metrics = keys.metrics or (("accuracy", "macro_f1") if classes else ("spearman", "pearson"))
    try:
        return TaskConfig(
            name=keys.name,
            labels=classes,
            metrics=metrics,
            tables=files,
            dev_share=keys.dev_share,
            scores_test=True,
        )
    except ValidationError as error:
        raise UserError(f"task.metrics: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from error


def unread_task(keys: TableTask) -> TaskConfig:
    """Stands in for a hub data set that a dry run cannot get."""
    location = locate_table(keys.train or "", "task.train", keys.reading)
    tables = {"train": TableFile(location=location, columns=Columns(text=("text",)))}
    if keys.declares_scores:
        return TaskConfig(name=keys.name, labels=None, metrics=("spearman",), tables=tables)
    return TaskConfig(name=keys.name, labels=keys.labels or ("0", "1"), metrics=("accuracy",), tables=tables)


def unlabeled_file(
    name: str, task: TaskConfig, reading: ReadOptions, cache_dir: Path, remarks: Remarks
) -> TableFile:
    location = locate_table(name, "task.unlabeled", reading)
    found = survey(location, ColumnHints(labelled=False, like=Columns(text=task.text_columns)), cache_dir)
    remarks.on(location.key, found)
    return TableFile(location=location, columns=found.columns)


def _has_classes(keys: TableTask, train: TableScan) -> bool:
    tally = train.tally
    if keys.labels and keys.declares_scores:
        raise UserError("task.labels names classes, but task.kind=regression. Leave one of them out.")
    if keys.kind or keys.labels or keys.combinations or train.declared_classes or not tally.is_mostly_numbers:
        return not keys.declares_scores
    if tally.has_fractions:
        return False
    if FEW_CLASSES < tally.different <= MAX_CLASSES and train.kept < _ROWS_PER_CLASS * tally.different:
        raise UserError(
            f"{train.name}: the column {train.columns.label!r} has {tally.different} different whole "
            "numbers, which may be classes or scores. Set task.kind=classification or "
            "task.kind=regression to say which."
        )
    return True


def _classes(keys: TableTask, surveys: dict[str, TableScan], remarks: Remarks) -> tuple[str, ...]:
    train = surveys["train"]
    if train.tally.different > MAX_CLASSES:
        raise too_many_classes(train)
    seen = train.tally.classes()
    classes = keys.labels or tuple(train.declared_classes or seen)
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
    for found in surveys.values():
        respelt = []
        for cell, number in found.tally.first_seen.items():
            if (index := ids.get(cell)) is None:
                if class_name(cell) in NO_LABEL_NUMBERS and not keys.labels:
                    raise UserError(
                        f"{found.place} {number}: {cell} is no class of {train.name}, and may stand for no "
                        "label. Empty those cells to leave their rows out, or name a file that has labels."
                    )
                known = "task.labels" if keys.labels else f"{train.name}, so no model could learn it"
                raise UserError(
                    f"{found.place} {number}: the class {cell[:40]!r} is not in {known}. Mend that label, "
                    "add training rows for it, or list all the classes in task.labels."
                )
            if classes[int(index)] not in (cell, class_name(cell)):
                respelt.append(f"{cell!r} as {classes[int(index)]!r}")
        if respelt:
            remarks.warnings.append(
                f"{found.name}: labels that differ only in letter case or spaces are one class; read "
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
