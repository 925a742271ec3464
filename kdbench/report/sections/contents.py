"""Puts a report's sections together."""

from collections.abc import Iterator, Mapping
from itertools import islice

from kdbench.console import counted
from kdbench.report.document import Document, Section
from kdbench.report.figures.canvas import Figure, Styles, styles_for
from kdbench.report.figures.curves import curve_figures
from kdbench.report.figures.knobs import heat_figures, knob_figures
from kdbench.report.figures.results import latency_figures, score_figures
from kdbench.report.results.comparison import Comparison
from kdbench.report.sections.diagnostics import diagnostic_sections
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
from kdbench.runs.timings import Timings, model_key, read_timings

MOST_FIGURES = 30  # of one section
_MOST_DIAGNOSTIC_FIGURES = 60

_TESTS = (
    "A difference is supported only if two tests agree. Welch's two-sided t-test over seeds must give "
    "p < 0.05 after Holm's correction, and the 95% interval of a bootstrap over seeds and dev examples must "
    "exclude 0. “p, better” is the one-sided p-value, as FSD prints it. "
    "“Not supported” does not mean equal."
)


def report_of(study: Comparison, contrasts: Contrasts, analyses: Mapping[str, Analysis]) -> Document:
    boards, styles = study.boards, _styles(study)
    results = Section(
        "Results",
        notes=list(_caveats(study)),
        findings=[line for board in boards for line in findings(board, contrasts)]
        or ["No student has finished."],
        tables=[score_table(study, board, contrasts) for board in boards],
    )
    sections = [
        _with_figures(results, score_figures(study, contrasts)),
        Section("Differences", [_TESTS], [contrast_table(board, contrasts) for board in boards]),
        Section("Failed and missing", tables=[flaw_table(study)], findings=study.reading.problems[:100]),
        Section("Details", tables=[detail_table(study, board) for board in boards]),
        _with_figures(Section("Knobs"), knob_figures(study, contrasts, styles)),
        _with_figures(Section("Two knobs"), heat_figures(study), MOST_FIGURES // 2),
        _with_figures(Section("Training"), curve_figures(study, styles)),
        _with_figures(Section("Speed"), latency_figures(study, _timings(study, analyses), styles)),
        *_diagnostics(study, analyses),
        Section("Published scores", tables=[published_table(study)]),
        Section("Runs", tables=[run_table(study)]),
    ]
    names = list(dict.fromkeys(sweep.name for sweep in reversed(study.reading.sweeps)))
    return Document(f"kdbench report{f': {names[0]}' if len(names) == 1 else ''}", _subtitle(study), sections)


def analysis_of(study: Comparison, analyses: Mapping[str, Analysis]) -> Document:
    training = _with_figures(Section("Training"), curve_figures(study, _styles(study)))
    return Document("kdbench analysis", _subtitle(study), [*_diagnostics(study, analyses), training])


def _styles(study: Comparison) -> Styles:
    return styles_for(cell.display for cell in study.cells if cell.role != "teacher")


def _diagnostics(study: Comparison, analyses: Mapping[str, Analysis]) -> list[Section]:
    numbers, examples = diagnostic_sections(study, analyses)
    return [_with_figures(numbers, iter(numbers.figures), _MOST_DIAGNOSTIC_FIGURES), examples]


def _with_figures(section: Section, figures: Iterator[Figure], most: int = MOST_FIGURES) -> Section:
    section.figures = list(islice(figures, most))
    if next(figures, None):
        section.notes.append(f"These are the first {most} figures. Narrow the report with --sweep or --task.")
    return section


def _subtitle(study: Comparison) -> str:
    reading = study.reading
    last = max((entry.result["finished"] for entry in reading.entries.values()), default="")
    return counted(len(reading.entries), "finished run") + f", the last on {last[:10]}" * bool(last)


def _caveats(study: Comparison) -> Iterator[str]:
    reading = study.reading
    students = [cell for cell in study.cells if cell.is_result]
    awaited = sum(stage.awaited for sweep in reading.sweeps for stage in sweep.stages)
    if reading.absent or awaited:
        yield f"Without a result so far: {counted(len(reading.absent) + awaited, 'planned run')}."
    if any(entry.is_collapsed for entry in reading.entries.values()):
        yield "A collapsed run gives every dev row the same answer. Its score counts."
    if any(cell.role == "trial" for cell in study.cells):
        yield "The points of searches are left out of these tables. They were picked on the same dev rows."
    if any(cell.facts.get("select") == "best" for cell in students):
        yield "Runs with select=best chose their epoch on the dev rows, so their dev scores are optimistic."
    if any(not (entry.folder or entry.answers) for cell in students for entry in cell.entries):
        yield (
            "Some runs come from a file, without their predictions. They have the t-test over seeds but no "
            "bootstrap over the dev rows, so they support no claim. A report beside their store has both."
        )
    if students and all("teacher" in cell.result for cell in students):
        yield "There is no undistilled student to compare with. method=finetune trains one."


def _timings(study: Comparison, analyses: Mapping[str, Analysis]) -> Timings:
    """A sweep's own come last, since its models were timed together."""
    timings: Timings = {}
    for run, found in analyses.items():
        if found.insides:
            key, theirs = model_key(study.reading.entries[run].result), found.insides.cost["teacher"]
            timings[key] = found.insides.cost["student"].milliseconds
            timings[*key[:2], len(found.insides.layer_cka[0]) - 1, theirs.parameters] = theirs.milliseconds
    if store := study.reading.store:
        for sweep in study.reading.sweeps:
            timings |= read_timings(store, sweep.id)
    return timings
