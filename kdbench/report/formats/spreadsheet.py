"""The results as CSV, with fractions at full precision: one line for each row, task, split and metric."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from kdbench.escaping import for_spreadsheet
from kdbench.report.results.comparison import Comparison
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
    *("seeds", "runs", "command", "incomplete"),
]


def as_csv(study: Comparison, contrasts: Contrasts) -> str:
    file = io.StringIO()
    writer = csv.DictWriter(file, _COLUMNS)
    writer.writeheader()
    for cell in (cell for board in study.boards for cell in board.cells):
        for line in _lines(study, cell, contrasts.get(cell)):
            writer.writerow(
                {key: for_spreadsheet(own) if isinstance(own, str) else own for key, own in line.items()}
            )
    return file.getvalue()


def _lines(study: Comparison, cell: SeedGroup, contrast: Contrast | None) -> Iterator[dict[str, Any]]:
    shared = {
        "role": cell.role,
        "row": cell.label,
        "task": unmarked(study.titles[cell.column]),
        "incomplete": " ".join(cell.column.incomplete),
        **dict(zip(("max_train", "max_eval"), cell.column.scale, strict=True)),
        "n": len(cell.entries),
        "flaws": cell.flaws,
    }
    if not cell.entries:
        yield shared
        return
    shared |= {"method": cell.result["method"], "command": cell.command} if cell.role == "student" else {}
    own_runs = [entry for entry in cell.entries if study.reading.entries[entry.id] is entry]
    shared["seeds"] = " ".join(str(entry.seed) for entry in own_runs)
    shared["runs"] = " ".join(entry.id for entry in own_runs)
    for split, metrics in cell.result["metrics"].items():
        for metric in metrics:
            spread, is_primary = (
                metric_spread(cell, split, metric),
                (split, metric) == ("dev", cell.column.metric),
            )
            line = {"split": split, "metric": metric, "primary": is_primary}
            line |= {"n": spread.n, "mean": spread.mean, "std": spread.deviation}
            line |= dict(zip(("ci_low", "ci_high"), spread.interval or (), strict=False))
            yield (
                shared
                | line
                | ({"share_of_teacher": cell.share_kept} | _tested(contrast) if is_primary else {})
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
