"""The table of the terms' shares of the gradient, and of the weights that runs measured."""

from collections.abc import Iterator
from statistics import fmean

from kdbench.report.document import Table, Value, number
from kdbench.report.results.comparison import Comparison
from kdbench.report.results.seed_groups import SeedGroup

_CAPTION = (
    "Each term's share of the gradient when last measured, as a mean over seeds. A term that asked for a "
    "share of the task loss's gradient has the weight that each seed measured."
)


def gradient_table(comparison: Comparison) -> Table:
    """Returns the table with a row for each term of each result that has several."""
    groups = (group for table in comparison.tables for group in table.groups if group.is_result)
    rows = [row for group in groups for row in _rows(comparison, group)]
    return Table.from_rows("gradients", _CAPTION, rows)


def _rows(comparison: Comparison, group: SeedGroup) -> Iterator[dict[str, Value | str]]:
    def by_seed(key: str, term: str) -> list[float]:
        return [record.result[key][term] for record in group.entries if term in record.result.get(key, {})]

    asked = group.result.get("asked_shares", {})
    logged = (term for record in group.entries for term in record.result.get("gradient_shares", {}))
    for term in dict.fromkeys([*logged, *asked]):
        shares = by_seed("gradient_shares", term)
        yield {
            "task": comparison.titles[group.column],
            "method": group.label,
            "term": comparison.names(term),
            "share of the gradient": number(fmean(shares) if shares else None, ".1%"),
            "asked, of the task's": number(asked.get(term), "g"),
            "measured weight": ", ".join(f"{weight:g}" for weight in by_seed("measured_weights", term)),
        }
