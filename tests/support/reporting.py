"""Reads reports."""

from kdbench.report.results.records import read_store
from kdbench.report.writing import Report
from kdbench.runs.store import Store


def report_of(root, baseline=None, **narrowing):
    return Report.from_runs(read_store(Store(root), **narrowing), baseline)


def rows_of(report, name="scores"):
    """A table's rows, each as its texts by column."""
    (table,) = (table for table in report.document.tables if table.name == name)
    return [dict(zip(table.header, (value.plain for value in row), strict=True)) for row in table.rows]


def markdown_rows(text):
    """Those of the first table."""
    table = next(block for block in text.split("\n\n") if block.startswith("|"))
    header, _, *rows = (line[2:-2].split(" | ") for line in table.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]
