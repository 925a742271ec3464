"""A student's predictions for a user's table: its rows as they were, with further columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from kdbench.console import counted, log, progress_bar
from kdbench.errors import UserError
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.writers import Header
from kdbench.tasks.kinds.answers.catalog import form_of_kind
from kdbench.tasks.table.columns import ColumnHints, header_doubts, position
from kdbench.tasks.table.config import Columns, Location
from kdbench.tasks.table.sheet import Sheet

_ROWS_PER_BATCH = 512
_ROWS_NAMED = 5  # in a warning


@dataclass
class TablePredictor:
    """Streams a table's rows with a run's predictions appended."""

    run: FinishedRun
    sheet: Sheet
    columns: Columns
    rows: int
    without_text: int = 0
    first_without_text: list[int] = field(default_factory=list)  # their numbers in the file
    truncated: int = 0

    @classmethod
    def from_table(
        cls, run: FinishedRun, location: Location, text: str | None, text_pair: str | None
    ) -> "TablePredictor":
        """Opens a table and chooses its text columns.

        It reads the whole table first, so that a bad row is refused before anything is written.
        """
        hints = ColumnHints(text, text_pair, labelled=False, like=Columns(text=run.task.text_columns))
        if text_pair and len(run.task.text_columns) == 1:
            raise UserError(f"--text-pair: run {run.result['id']} reads one text a row. Leave that flag out.")
        sheet, columns = form_of_kind(run.task.kind).open(location, hints, run.store.cache)
        if not (rows := sum(1 for _ in sheet.records())):
            raise UserError(f"{sheet.name} has no rows below its header, {sheet.header[0][:40]!r}.")
        for doubt in header_doubts(sheet, hints):
            log.warning(doubt)
        return cls(run, sheet, columns, rows)

    @property
    def header(self) -> Header:
        """The table's columns and the added ones, with their types. A name that repeats gets a number."""
        header: Header = {}
        given = [
            (name or f"column_{index}", self.sheet.types.get(name, str))
            for index, name in enumerate(self.sheet.header, 1)
        ]
        for name, kind in (*given, *self.run.kind.prediction_columns.items()):
            choices = (name if number == 1 else f"{name}_{number}" for number in count(1))
            header[next(choice for choice in choices if choice not in header)] = kind
        return header

    def batches(self) -> Iterator[list[Sequence[Any]]]:
        """Yields the output rows in batches. A row that lacks a text gets no prediction."""
        text_at, records = [position(self.sheet, name) for name in self.columns.text], self.sheet.records()
        form = form_of_kind(self.run.task.kind)
        spread = self.run.result.get("score_scale", {}).get("spread", 1)
        blank = [None] * (len(self.header) - len(self.sheet.header))
        with progress_bar("predicting", self.rows, unit="row") as bar:
            while batch := list(islice(records, _ROWS_PER_BATCH)):
                texts = {number: form.texts([cells[at] for at in text_at]) for number, cells in batch}
                missing = [number for number in texts if not all(texts[number])]
                self.without_text += len(missing)
                self.first_without_text = [*self.first_without_text, *missing][:_ROWS_NAMED]
                # By length, so that a model which cannot pack its rows has little padding.
                by_length = sorted(texts.items(), key=lambda row: sum(map(len, row[1])))
                texts = {number: row_texts for number, row_texts in by_length if all(row_texts)}
                added = {}
                if texts:
                    predictions, truncated = self.run.predict_texts(list(texts.values()))
                    added = dict(zip(texts, self.run.kind.prediction_rows(predictions, spread), strict=True))
                    self.truncated += truncated
                yield [[*cells, *added.get(number, blank)] for number, cells in batch]
                bar.update(len(batch))

    def warn(self) -> None:
        """Warns of the rows that `batches` skipped or cut short."""
        if missing := self.without_text:
            where = ", ".join(map(str, self.first_without_text)) + (", ..." if missing > _ROWS_NAMED else "")
            log.warning(
                f"{counted(missing, 'row')} with no text got no prediction ({self.sheet.unit} {where})."
            )
        if self.truncated and not self.run.kind.uses_windows:
            length, rows = self.run.result["max_length"], counted(self.truncated, "row")
            log.warning(f"the model read only the first {length} tokens of {rows}, as in training.")
