"""Puts a report's sections together."""

from collections.abc import Iterator, Mapping
from itertools import islice

from kdbench.console import counted
from kdbench.report.document import Document, Section
from kdbench.report.figures.canvas import Figure, Styles, styles_for
from kdbench.report.figures.curves import curve_figures
from kdbench.report.figures.expected_best import expected_best_figures
from kdbench.report.figures.knobs import heat_figures, knob_figures
from kdbench.report.figures.results import latency_figures, score_figures
from kdbench.report.results.comparison import Comparison
from kdbench.report.sections.diagnostics import diagnostic_sections
from kdbench.report.sections.gradients import gradient_table
from kdbench.report.sections.paused import paused_table
from kdbench.report.sections.published import published_table
from kdbench.report.sections.scores import (
    contrast_table,
    detail_table,
    findings,
    flaw_table,
    run_table,
    score_table,
)
from kdbench.report.stats.contrasts import Contrasts
from kdbench.runs.analyses import Analysis
from kdbench.runs.selection import selection_split
from kdbench.runs.timings import Timings, model_key, read_timings

MOST_FIGURES = 30  # of one section
_MOST_DIAGNOSTIC_FIGURES = 60

_TESTS = (
    "A difference is supported only if two tests agree. Welch's two-sided t-test over seeds must give "
    "p < 0.05 after Holm's correction, and the 95% interval of a bootstrap over seeds and dev examples must "
    "exclude 0. “p, better” is the one-sided p-value, as FSD prints it. "
    "“Not supported” does not mean equal."
)


def report_of(comparison: Comparison, contrasts: Contrasts, analyses: Mapping[str, Analysis]) -> Document:
    """Returns the document of `kdbench report`."""
    tables, styles = comparison.tables, _styles(comparison)
    results = Section(
        "Results",
        notes=list(_caveats(comparison)),
        findings=[line for table in tables for line in findings(table, contrasts)]
        or ["No student has finished."],
        tables=[score_table(comparison, table, contrasts) for table in tables],
    )
    sections = [
        _with_figures(results, score_figures(comparison, contrasts)),
        Section("Differences", [_TESTS], [contrast_table(table, contrasts) for table in tables]),
        Section(
            "Failed and missing", tables=[flaw_table(comparison)], findings=comparison.reading.problems[:100]
        ),
        Section("Details", tables=[detail_table(comparison, table) for table in tables]),
        _with_figures(Section("Knobs"), knob_figures(comparison, contrasts, styles)),
        _with_figures(Section("Two knobs"), heat_figures(comparison), MOST_FIGURES // 2),
        _search_section(comparison, styles),
        _with_figures(
            Section("Training", tables=[gradient_table(comparison)]), curve_figures(comparison, styles)
        ),
        _with_figures(Section("Speed"), latency_figures(comparison, _timings(comparison, analyses), styles)),
        *_diagnostics(comparison, analyses),
        Section("Published scores", tables=[published_table(comparison)]),
        Section("Runs", tables=[run_table(comparison)]),
    ]
    names = list(dict.fromkeys(sweep.name for sweep in reversed(comparison.reading.sweeps)))
    return Document(
        f"kdbench report{f': {names[0]}' if len(names) == 1 else ''}", _subtitle(comparison), sections
    )


def analysis_of(comparison: Comparison, analyses: Mapping[str, Analysis]) -> Document:
    """Returns the document of `kdbench analyze`."""
    training = _with_figures(Section("Training"), curve_figures(comparison, _styles(comparison)))
    return Document(
        "kdbench analysis", _subtitle(comparison), [*_diagnostics(comparison, analyses), training]
    )


def _styles(comparison: Comparison) -> Styles:
    return styles_for(group.display for group in comparison.cells if group.role != "teacher")


def _search_section(comparison: Comparison, styles: Styles) -> Section:
    section = Section("Size of the search", tables=[paused_table(comparison)])
    return _with_figures(section, expected_best_figures(comparison, styles))


def _diagnostics(comparison: Comparison, analyses: Mapping[str, Analysis]) -> list[Section]:
    numbers, examples = diagnostic_sections(comparison, analyses)
    return [_with_figures(numbers, iter(numbers.figures), _MOST_DIAGNOSTIC_FIGURES), examples]


def _with_figures(section: Section, figures: Iterator[Figure], most: int = MOST_FIGURES) -> Section:
    section.figures = list(islice(figures, most))
    if next(figures, None):
        section.notes.append(f"These are the first {most} figures. Narrow the report with --sweep or --task.")
    return section


def _subtitle(comparison: Comparison) -> str:
    stored = comparison.reading
    last = max((record.result["finished"] for record in stored.entries.values()), default="")
    return counted(len(stored.entries), "finished run") + f", the last on {last[:10]}" * bool(last)


def _caveats(comparison: Comparison) -> Iterator[str]:
    stored = comparison.reading
    students = [group for group in comparison.cells if group.is_result]
    awaited = sum(stage.awaited for sweep in stored.sweeps for stage in sweep.stages)
    if stored.missing or awaited:
        yield f"Without a result so far: {counted(len(stored.missing) + awaited, 'planned run')}."
    if paused := len(stored.absent) - len(stored.missing):
        yield f"Paused by a search, and so no results: {counted(paused, 'run')}."
    if any(record.is_collapsed for record in stored.entries.values()):
        yield "A collapsed run gives every dev row the same answer. Its score counts."
    trials = (group for group in comparison.cells if group.role == "trial")
    for split in dict.fromkeys(selection_split(group.result["metrics"]) for group in trials):
        rows = "same dev rows" if split == "dev" else f"{split} rows, so dev chose nothing"
        yield f"The points of searches are left out of these tables. They were picked on the {rows}."
    if any(group.choices.get("weights") == "dev" for group in students):
        yield "Runs with select=best chose their epoch on the dev rows, so their dev scores are optimistic."
    if any(group.choices.get("length") == "dev" for group in students):
        yield "Runs with train.patience chose their length on the dev rows. task.holdout would spare those."
    if any(group.choices.get(what) == "dev" for group in students for what in ("rate", "callbacks")):
        yield "Some schedules or callbacks read the dev scores in training. task.holdout would spare those."
    if any(not (record.folder or record.answers) for group in students for record in group.entries):
        yield (
            "Some runs come from a file, without their predictions. They have the t-test over seeds but no "
            "bootstrap over the dev rows, so they support no claim. A report beside their store has both."
        )
    if students and all("teacher" in group.result for group in students):
        yield "There is no undistilled student to compare with. method=finetune trains one."


def _timings(comparison: Comparison, analyses: Mapping[str, Analysis]) -> Timings:
    """Returns the latencies from analyses and sweeps. A sweep's win, since its models were timed together."""
    timings: Timings = {}
    for run, found in analyses.items():
        if found.insides:
            key, teacher = model_key(comparison.reading.entries[run].result), found.insides.cost["teacher"]
            timings[key] = found.insides.cost["student"].milliseconds
            timings[*key[:2], len(found.insides.layer_cka[0]) - 1, teacher.parameters] = teacher.milliseconds
    if store := comparison.reading.store:
        for sweep in comparison.reading.sweeps:
            timings |= read_timings(store, sweep.id)
    return timings
