"""The results as CSV, with fractions at full precision: one line for each row, task, split and metric."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from kdbench.escaping import for_spreadsheet
from kdbench.report.results.comparison import Comparison
from kdbench.report.results.records import chosen_on
from kdbench.report.results.seed_groups import SeedGroup
from kdbench.report.sections.scores import metric_spread
from kdbench.report.stats.contrasts import Contrast, Contrasts
from kdbench.runs.completeness import unmarked

_COLUMNS = [
    *("role", "row", "method", "task", "max_train", "max_eval", "split", "metric", "primary"),
    *("n", "mean", "std", "ci_low", "ci_high", "share_of_teacher", "flaws"),
    *(
        "baseline",
        "difference",
        "bootstrap_low",
        "bootstrap_high",
        "p_better",
        "p_differs",
        "p_holm",
        "verdict",
    ),
    *("seeds", "runs", "command", "incomplete", "chosen_on"),
]


def as_csv(comparison: Comparison, contrasts: Contrasts) -> str:
    file = io.StringIO()
    writer = csv.DictWriter(file, _COLUMNS)
    writer.writeheader()
    for group in (group for table in comparison.tables for group in table.groups):
        for line in _lines(comparison, group, contrasts.get(group)):
            writer.writerow(
                {
                    key: for_spreadsheet(value) if isinstance(value, str) else value
                    for key, value in line.items()
                }
            )
    return file.getvalue()


def _lines(comparison: Comparison, group: SeedGroup, contrast: Contrast | None) -> Iterator[dict[str, Any]]:
    shared = {
        "role": group.role,
        "row": group.label,
        "task": unmarked(comparison.titles[group.column]),
        "incomplete": " ".join(group.column.incomplete),
        **dict(zip(("max_train", "max_eval"), group.column.scale, strict=True)),
        "n": len(group.entries),
        "flaws": group.flaws,
        "chosen_on": chosen_on(group.choices),
    }
    if not group.entries:
        yield shared
        return
    shared |= {"method": group.result["method"], "command": group.command} if group.role == "student" else {}
    stored = comparison.reading.entries  # a teacher without a run stands under its student's id
    records = [
        record for record in group.entries if stored[record.id].result["role"] == record.result["role"]
    ]
    shared["seeds"] = " ".join(str(record.seed) for record in records)
    shared["runs"] = " ".join(record.id for record in records)
    for split, metrics in group.result["metrics"].items():
        for metric in metrics:
            spread = metric_spread(group, split, metric)
            is_primary = (split, metric) == ("dev", group.column.metric)
            line = {"split": split, "metric": metric, "primary": is_primary}
            line |= {"n": spread.n, "mean": spread.mean, "std": spread.deviation}
            line |= dict(zip(("ci_low", "ci_high"), spread.interval or (), strict=False))
            yield (
                shared
                | line
                | ({"share_of_teacher": group.share_kept} | _tested(contrast) if is_primary else {})
            )


def _tested(contrast: Contrast | None) -> dict[str, Any]:
    if contrast is None:
        return {}
    return {
        "baseline": contrast.baseline.label,
        "difference": contrast.difference,
        **dict(zip(("bootstrap_low", "bootstrap_high"), contrast.interval or (), strict=False)),
        "p_better": contrast.p_better,
        "p_differs": contrast.p_value,
        "p_holm": contrast.p_holm,
        "verdict": contrast.verdict,
    }
