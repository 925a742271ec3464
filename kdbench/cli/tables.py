"""Tables on the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kdbench.console import log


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
