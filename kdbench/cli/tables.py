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
    """The columns after the first `text_columns` hold numbers."""
    table = Table(box=box.SIMPLE_HEAD)
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def show(table: Table) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a log file keeps each row on one line
    with console.capture() as capture:
        console.print(table)
    log.info("\n" + "\n".join(line.rstrip() for line in capture.get().splitlines()))


def show_table(table: "document.Table") -> None:
    """One of a report's, or its start."""
    shown = Table(box=box.SIMPLE_HEAD)
    for name, is_numeric in zip(table.header, table.is_numeric, strict=True):
        shown.add_column(Text(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in table.rows[:_MOST_ROWS]:
        # An asterisk, since a log file shows no bold.
        shown.add_row(*(Text(f"*{own.plain}", "bold") if own.is_bold else Text(own.plain) for own in row))
    cut = f" The first {_MOST_ROWS} of {len(table.rows)} rows." * (len(table.rows) > _MOST_ROWS)
    log.info(f"\n{table.caption.replace('Bold is', '* is')}{cut}")
    show(shown)


def show_results(report: "document.Document") -> None:
    results = report.sections[0]
    for table in results.tables:
        show_table(table)
    log.info("\n".join([*results.findings, *results.notes]))


def by_cause(causes: dict[str, str]) -> str:
    """One indented line for each cause, with some of its runs."""
    runs = defaultdict(list)
    for run, cause in causes.items():
        runs[cause].append(run)
    lines = [
        f"\n  {', '.join(own[:3])}{f' and {len(own) - 3} more' if len(own) > 3 else ''}: {cause}"
        for cause, own in runs.items()
    ]
    return "".join(lines[:_MOST_CAUSES]) + (
        f"\n  and {len(lines) - _MOST_CAUSES} more causes" if len(lines) > _MOST_CAUSES else ""
    )
