"""Answers that are one class or one score for a text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kdbench.errors import UserError
from kdbench.tasks.kinds.answers.base import AnswerForm, Refusal, Rows, Scoring
from kdbench.tasks.kinds.answers.classes import ClassScoring
from kdbench.tasks.kinds.answers.scores import ScoreScoring
from kdbench.tasks.kinds.answers.wording import listed, untrained
from kdbench.tasks.kinds.declarations import KINDS
from kdbench.tasks.table.columns import ColumnHints, NoLabelColumnError, choose_columns, position
from kdbench.tasks.table.config import Columns, Location, TableFile
from kdbench.tasks.table.formats import open_sheet
from kdbench.tasks.table.rows import TableScan, scan_table
from kdbench.tasks.table.sheet import Sheet, as_text
from kdbench.tasks.table.task import Remarks

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class OneLabel(AnswerForm):
    """The form of classes and of scores alike, since --labels can turn a single output into two classes."""

    @property
    def name(self) -> None:
        return None

    def open(self, location: Location, hints: ColumnHints, cache_dir: Path) -> tuple[Sheet, Columns]:
        sheet = open_sheet(location, hints.names, cache_dir)
        return sheet, choose_columns(sheet, hints, location)

    def texts(self, cells: Sequence[Any]) -> list[str]:
        return list(map(as_text, cells))

    def scan(self, location: Location, hints: ColumnHints, cache_dir: Path) -> TableScan:
        return scan_table(location, hints, cache_dir)

    def read_rows(
        self,
        location: Location,
        hints: ColumnHints,
        cache_dir: Path,
        needs_labels: bool,
        names: tuple[str, ...],
    ) -> Rows:
        sheet, remarks = open_sheet(location, hints.names, cache_dir), Remarks()
        if hints.labelled and _lacks_labels(sheet, hints, location):
            if needs_labels:
                raise UserError(
                    f"{sheet.name} has no label column, only {listed(sheet.header)}. Name it with --label, "
                    "or hold the model against another with `kdbench evaluate --against`, which needs no "
                    "labels."
                )
            hints = replace(hints, labelled=False)
            if len(sheet.header) > 1:
                remarks.notes.append(
                    "No column is taken as the label. If there is one, name it with --label."
                )
        scan = scan_table(location, hints, cache_dir)
        remarks.on(location.key, scan)

        header = [*scan.columns.text, *filter(None, [scan.columns.label])]
        columns, totals = [position(sheet, name) for name in header], set(scan.totals)
        picked = ((number, [as_text(cells[at]) for at in columns]) for number, cells in sheet.records())
        kept = [
            (number, cells)
            for number, cells in picked
            if all(cells) and number not in totals and not (sheet.header_at and cells == header)
        ]
        if len(kept) != scan.kept:
            raise UserError(f"{scan.name} changed while it was read. Run the command again.")
        texts = [cells[: len(scan.columns.text)] for _, cells in kept]
        labels = [cells[-1] for _, cells in kept] if scan.columns.label else None
        numbers, first_seen = [number for number, _ in kept], dict[str, int]()
        for number, label in zip(numbers, labels or (), strict=False):
            first_seen.setdefault(label, number)
        file = TableFile(location=location, columns=scan.columns)
        return Rows(self, file, scan, numbers, texts, labels, first_seen, remarks)

    def classes(
        self, config: "PreTrainedConfig", has_sigmoid: bool, refusal: Refusal
    ) -> tuple[str, ...] | None:
        saved_as = config.architectures or []
        if saved_as and not any(name.endswith("ForSequenceClassification") for name in saved_as):
            if saved_as[0].endswith("ForQuestionAnswering"):
                raise refusal(KINDS["span"].why_not_evaluated)
            raise untrained(refusal, f"it was saved as {saved_as[0]}")
        names = super().classes(config, has_sigmoid, refusal) or ()
        if len(names) > 1 and (has_sigmoid or config.problem_type == "regression"):
            each = "a separate yes or no" if has_sigmoid else "a score"
            raise refusal(
                f"has {len(names)} outputs ({listed(names)}), and each is {each}. Name a model that gives "
                "one class or one score."
            )
        return names if len(names) > 1 else None

    def scoring(self, classes: tuple[str, ...] | None) -> Scoring:
        return ClassScoring(classes) if classes else ScoreScoring()


def _lacks_labels(sheet: Sheet, hints: ColumnHints, location: Location) -> bool:
    """Whether the texts are plain to see, and no column is, or is named like, a label."""
    try:
        choose_columns(sheet, hints, location)
    except NoLabelColumnError:
        choose_columns(sheet, replace(hints, labelled=False), location)
        return True
    return False
