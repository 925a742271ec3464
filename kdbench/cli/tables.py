"""Tables on the terminal."""

from collections import defaultdict
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kdbench.console import log

if TYPE_CHECKING:
    from kdbench.report import document

_MOST_CAUSES = 30
_MOST_ROWS = 40


def plain_table(header: list[str], rows: list[list[str]], text_columns: int = 1) -> Table:
    """Builds a table for the terminal. The columns after the first `text_columns` hold numbers."""
    table = Table(box=box.SIMPLE_HEAD)
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def show(table: Table) -> None:
    """Writes a table to the log."""
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a log file keeps each row on one line
    with console.capture() as capture:
        console.print(table)
    log.info("\n" + "\n".join(line.rstrip() for line in capture.get().splitlines()))


def show_table(table: "document.Table") -> None:
    """Shows one of a report's tables, or its start."""
    shown = Table(box=box.SIMPLE_HEAD)
    for name, is_numeric in zip(table.header, table.is_numeric, strict=True):
        shown.add_column(Text(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in table.rows[:_MOST_ROWS]:
        # An asterisk, since a log file shows no bold.
        shown.add_row(
            *(Text(f"*{value.plain}", "bold") if value.is_bold else Text(value.plain) for value in row)
        )
    cut = f" The first {_MOST_ROWS} of {len(table.rows)} rows." * (len(table.rows) > _MOST_ROWS)
    log.info(f"\n{table.caption.replace('Bold is', '* is')}{cut}")
    show(shown)


def show_results(report: "document.Document") -> None:
    """Shows a report's first section: its tables, findings and notes."""
    results = report.sections[0]
    for table in results.tables:
        show_table(table)
    log.info("\n".join([*results.findings, *results.notes]))


def by_cause(causes: dict[str, str]) -> str:
    """Returns one indented line for each cause, with some of its runs."""
    runs = defaultdict(list)
    for run, cause in causes.items():
        runs[cause].append(run)
    lines = [
        f"\n  {', '.join(ids[:3])}{f' and {len(ids) - 3} more' if len(ids) > 3 else ''}: {cause}"
        for cause, ids in runs.items()
    ]
    return "".join(lines[:_MOST_CAUSES]) + (
        f"\n  and {len(lines) - _MOST_CAUSES} more causes" if len(lines) > _MOST_CAUSES else ""
    )
