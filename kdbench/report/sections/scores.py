"""The tables of scores, of differences and of runs."""

from collections.abc import Iterator
from statistics import fmean

from kdbench.console import counted
from kdbench.report.document import Table, Value, interval, number, points
from kdbench.report.results.comparison import GLUE, Comparison, Row, ScoreTable
from kdbench.report.results.records import shown
from kdbench.report.results.seed_groups import SeedGroup
from kdbench.report.stats.contrasts import MOST_RESAMPLED, Contrast, Contrasts
from kdbench.report.stats.intervals import Spread

Record = dict[str, Value | str]

_AVERAGES = {"GLUE average": GLUE, "GLUE average without WNLI": GLUE - {"glue/wnli"}}
_MOST_NAMED = 5


def score_table(study: Comparison, board: ScoreTable, contrasts: Contrasts) -> Table:
    def record(row: Row) -> Record:
        kind = "teacher: " if row.first.role == "teacher" else ""
        fields: Record = {"method": f"{kind}{row.label}{' (undistilled)' * row.is_undistilled}"}
        for column, title in board.columns.items():
            cell = row.cells.get(column)
            metric = study.names(column.metric)
            heading = title if f", {metric})" in title or not metric else f"{title} {metric}"
            fields[heading] = _score(cell, contrasts.get(cell)) if cell else ""
        fields |= {name: points(row.average(tasks)) for name, tasks in _AVERAGES.items()}
        shares = [row.cells[column].share_kept if column in row.cells else None for column in board.columns]
        known = [share for share in shares if share is not None]
        fields["of teacher"] = number(fmean(known) if len(known) == len(shares) else None, ".1%")
        return fields | row.models

    records = [record(row) for row in board.rows]
    caption = f"Dev scores × 100, with {board.title}: mean ± standard deviation (seeds)."
    if any(contrasts[cell].p_holm is not None for cell in board.cells if cell in contrasts):
        baselines = _baseline_names(board, contrasts)
        caption += f" Bold is better than {baselines} and † worse, where both tests support that."
    if any(column.incomplete for column in board.columns):
        caption += " Scores from incomplete official splits cannot be compared with published ones."
    caption += " “Of teacher” is the share of the teacher's score, averaged over the tasks."
    return Table.from_rows("scores", caption, records)


def _score(cell: SeedGroup, contrast: Contrast | None) -> Value:
    if not cell.entries:
        return Value(note=cell.flaws)
    spread, verdict = Spread.from_values(cell.scores), contrast and contrast.verdict
    text = points(spread.mean).text + (
        "" if spread.deviation is None else f" ± {points(spread.deviation).text}"
    )
    text += f" ({spread.n})" * (cell.role == "student") + " †" * (verdict == "worse")
    return Value(text, spread.mean, cell.flaws, is_bold=verdict == "better")


def _baseline_names(board: ScoreTable, contrasts: Contrasts) -> str:
    baselines = [contrasts[cell].baseline for cell in board.cells if cell in contrasts]
    labels = list(dict.fromkeys(cell.label for cell in baselines))
    return labels[0] if len(labels) == 1 else f"the most alike {baselines[0].display}"


def findings(board: ScoreTable, contrasts: Contrasts) -> Iterator[str]:
    """For each task, who leads and what the tests make of it."""
    cells = [cell for cell in board.cells if cell.is_result]
    for column, title in board.columns.items():
        if not (own := [cell for cell in cells if cell.column == column]):
            continue
        best, tested = max(own, key=lambda cell: cell.mean), [contrasts[c] for c in own if c in contrasts]
        ties = sum(cell.mean == best.mean for cell in own) - 1
        rank = (
            f"ties with {counted(ties, 'other')} at"
            if ties
            else "has the highest mean,"
            if own[1:]
            else "scores"
        )
        lead = f"{title}: {best.label} {rank} {100 * best.mean:.2f}"
        lead += f" ({best.flaws})." if best.flaws else "."
        if all(len(cell.entries) == 1 for cell in own) or (tested and all(c.p_holm is None for c in tested)):
            yield f"{lead} With one seed, no claim can be made."
        elif not tested:
            yield lead + " No baseline has the same models: name one with --baseline." * (len(own) > 1)
        else:
            yield f"{lead} {_verdicts(tested, _baseline_names(board, contrasts))}"


def _verdicts(tested: list[Contrast], baseline: str) -> str:
    sentences = []
    for verdict in ("better", "worse"):
        own = sorted((c for c in tested if c.verdict == verdict), key=lambda c: -abs(c.difference))
        names = ", ".join(f"{c.cell.label} ({100 * c.difference:+.2f})" for c in own[:_MOST_NAMED])
        more = f" and {len(own) - _MOST_NAMED} more" if len(own) > _MOST_NAMED else ""
        sentences += [f"{verdict.capitalize()} than {baseline}: {names}{more}."] if own else []
    unclaimed = sum("no claim" in contrast.verdict for contrast in tested)
    if not sentences and unclaimed < len(tested):
        sentences.append(f"No difference from {baseline} is supported.")
    if unclaimed:
        sentences.append(f"Too few seeds or predictions for a claim: {counted(unclaimed, 'row')}.")
    return " ".join(sentences)


def contrast_table(board: ScoreTable, contrasts: Contrasts) -> Table:
    own = [contrasts[cell] for cell in board.cells if cell in contrasts]
    records: list[Record] = [
        {
            "task": board.columns[contrast.cell.column],
            "method": contrast.cell.label,
            "against": contrast.baseline.label,
            "difference": points(contrast.difference, "+"),
            "bootstrap 95%": interval(contrast.interval, "+"),
            "p, better": _p_value(contrast.p_better),
            "p, differs": _p_value(contrast.p_value),
            "p, after Holm": _p_value(contrast.p_holm),
            "verdict": Value(contrast.verdict, is_bold=contrast.verdict == "better"),
        }
        for contrast in own
    ]
    tests = sum(contrast.p_holm is not None for contrast in own)
    caption = f"Differences in points, with {board.title}."
    caption += f" Holm's correction is over {counted(tests, 'test')}." * bool(tests)
    caption += " Only those that pass the t-test were bootstrapped." * (tests > MOST_RESAMPLED)
    return Table.from_rows("differences", caption, records)


def _p_value(value: float | None) -> Value:
    return Value("< 0.001", value) if value is not None and value < 0.001 else number(value, ".3f")


def detail_table(study: Comparison, board: ScoreTable) -> Table:
    cells = [cell for cell in board.cells if cell.entries]
    students = [cell for cell in cells if cell.role == "student"]
    framework = ("lr", "epochs", "batch_size", "max_length", "select", "augment")
    varied = [key for key in framework if len({cell.facts.get(key) for cell in students}) > 1]
    keys = list(dict.fromkeys([*varied, *study.swept]))

    def record(cell: SeedGroup) -> Record:
        result, spread = cell.result, Spread.from_values(cell.scores)
        others = (
            f"{'' if split == 'dev' else f'{split} '}{study.names(name)} "
            f"{100 * metric_spread(cell, split, name).mean:.2f}"
            for split, metrics in result["metrics"].items()
            for name in metrics
            if (split, name) != ("dev", cell.column.metric)
        )
        seconds = fmean(entry.result["train_seconds"] for entry in cell.entries)
        return {
            "task": board.columns[cell.column],
            "method": cell.title,
            "seeds": number(spread.n, "d"),
            "mean": Value(points(spread.mean).text, spread.mean, cell.flaws),
            "95% over seeds": interval(spread.interval),
            "of teacher": number(cell.share_kept, ".1%"),
            "other metrics": ", ".join(others),
            "parameters": Value(f"{result['parameters'] / 1e6:.1f}M", result["parameters"]),
            "training, s": number(seconds or None, ",.0f"),
            "settings": study.settings(cell, keys),
            "command": Value(cell.command, is_code=True),
        }

    return Table.from_rows("details", f"Each result with {board.title}.", [record(cell) for cell in cells])


def metric_spread(cell: SeedGroup, split: str, name: str) -> Spread:
    by_seed = (entry.result["metrics"].get(split, {}) for entry in cell.entries)
    return Spread.from_values([metrics[name] for metrics in by_seed if name in metrics])


def flaw_table(study: Comparison) -> Table:
    reading = study.reading

    def described(run: str) -> str:
        known = reading.entries[run].result if run in reading.entries else reading.failure(run)
        settings: dict[str, object] = {
            key: known[key] for key in ("role", "method", "task", "seed") if key in known
        }
        settings |= next((place.settings for place in study.places.memberships(run)), {})
        return " ".join(f"{key}={shown(value)}" for key, value in settings.items() if value != "student")

    flaws = {run: (state.state, state.detail) for run, state in reading.absent.items()} | {
        run: ("collapsed", "It gives every dev row the same answer. Its score counts.")
        for run, entry in reading.entries.items()
        if entry.is_collapsed
    }
    records: list[Record] = [
        {"run": run, "state": state, "settings": described(run), "cause": cause}
        for run, (state, cause) in sorted(flaws.items(), key=lambda flaw: flaw[1][0] == "waiting")
    ]
    return Table.from_rows(
        "flaws", "Runs that failed, are damaged, have not finished, or collapsed.", records
    )


def run_table(study: Comparison) -> Table:
    def record(cell: SeedGroup, index: int) -> Record:
        entry = cell.entries[index]
        return {
            "run": entry.id,
            "kind": "search" if cell.role == "trial" else "result",
            "task": study.titles[cell.column],
            "method": cell.display,
            "settings": study.settings(cell, study.swept),
            "seed": number(entry.seed, "d"),
            "score": Value(points(entry.score).text, entry.score, "collapsed" * bool(entry.is_collapsed)),
            "command": Value(entry.result["command"], is_code=True),
        }

    students = (cell for cell in study.cells if cell.role != "teacher")
    records = [record(cell, index) for cell in students for index in range(len(cell.entries))]
    return Table.from_rows(
        "runs", "Every finished student, with the points of searches.", records, is_for_print=False
    )
