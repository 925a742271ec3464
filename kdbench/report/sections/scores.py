"""The tables of scores, of differences and of runs."""

from collections.abc import Iterator
from statistics import fmean

from kdbench.console import counted
from kdbench.report.document import Table, Value, interval, number, points
from kdbench.report.results.comparison import GLUE, Comparison, Row, ScoreTable
from kdbench.report.results.records import chosen_on, shown
from kdbench.report.results.seed_groups import SeedGroup
from kdbench.report.stats.contrasts import MOST_RESAMPLED, Contrast, Contrasts
from kdbench.report.stats.intervals import Spread
from kdbench.runs.selection import selected_by
from kdbench.schema import HOLDOUT

TableRow = dict[str, Value | str]

_AVERAGES = {"GLUE average": GLUE, "GLUE average without WNLI": GLUE - {"glue/wnli"}}
_MOST_NAMED = 5


def score_table(comparison: Comparison, table: ScoreTable, contrasts: Contrasts) -> Table:
    """Returns the table of dev scores, as methods by tasks."""

    def table_row(row: Row) -> TableRow:
        kind = "teacher: " if row.first.role == "teacher" else ""
        fields: TableRow = {"method": f"{kind}{row.label}{' (undistilled)' * row.is_undistilled}"}
        for column, title in table.columns.items():
            group = row.groups.get(column)
            metric = comparison.names(column.metric)
            is_named = f", {metric})" in title or f" ({metric})" in title
            heading = title if is_named or not metric else f"{title} {metric}"
            fields[heading] = _score(group, contrasts.get(group)) if group else ""
        fields |= {name: points(row.average(tasks)) for name, tasks in _AVERAGES.items()}
        shares = [row.groups[column].share_kept if column in row.groups else None for column in table.columns]
        known = [share for share in shares if share is not None]
        fields["of teacher"] = number(fmean(known) if len(known) == len(shares) else None, ".1%")
        return fields | row.models

    rows = [table_row(row) for row in table.rows]
    caption = f"Dev scores × 100, with {table.title}: mean ± standard deviation (seeds)."
    if any(contrasts[group].p_holm is not None for group in table.groups if group in contrasts):
        baselines = _baseline_names(table, contrasts)
        caption += f" Bold is better than {baselines} and † worse, where both tests support that."
    if any(column.incomplete for column in table.columns):
        caption += " Scores from incomplete official splits cannot be compared with published ones."
    if splits := dict.fromkeys(split for group in table.groups for split in group.choices.values()):
        untouched = "" if "dev" in splits else ", and none on dev"
        caption += f" Choices were made on the {' and '.join(splits)} rows{untouched}."
    caption += " “Of teacher” is the share of the teacher's score, averaged over the tasks."
    return Table.from_rows("scores", caption, rows)


def _score(group: SeedGroup, contrast: Contrast | None) -> Value:
    if not group.entries:
        return Value(note=group.flaws)
    spread, verdict = Spread.from_values(group.scores), contrast and contrast.verdict
    text = points(spread.mean).text + (
        "" if spread.deviation is None else f" ± {points(spread.deviation).text}"
    )
    text += f" ({spread.n})" * (group.role == "student") + " †" * (verdict == "worse")
    return Value(text, spread.mean, group.flaws, is_bold=verdict == "better")


def _baseline_names(table: ScoreTable, contrasts: Contrasts) -> str:
    baselines = [contrasts[group].baseline for group in table.groups if group in contrasts]
    labels = list(dict.fromkeys(group.label for group in baselines))
    return labels[0] if len(labels) == 1 else f"the most alike {baselines[0].display}"


def findings(table: ScoreTable, contrasts: Contrasts) -> Iterator[str]:
    """Yields a finding for each task: who leads, and what the tests make of it."""
    groups = [group for group in table.groups if group.is_result]
    for column, title in table.columns.items():
        if not (of_task := [group for group in groups if group.column == column]):
            continue
        best, tested = (
            max(of_task, key=lambda group: group.mean),
            [contrasts[c] for c in of_task if c in contrasts],
        )
        ties = sum(group.mean == best.mean for group in of_task) - 1
        rank = (
            f"ties with {counted(ties, 'other')} at"
            if ties
            else "has the highest mean,"
            if of_task[1:]
            else "scores"
        )
        lead = f"{title}: {best.label} {rank} {100 * best.mean:.2f}"
        lead += f" ({best.flaws})." if best.flaws else "."
        if all(len(group.entries) == 1 for group in of_task) or (
            tested and all(c.p_holm is None for c in tested)
        ):
            yield f"{lead} With one seed, no claim can be made."
        elif not tested:
            yield lead + " No baseline has the same models: name one with --baseline." * (len(of_task) > 1)
        else:
            yield f"{lead} {_verdicts(tested, _baseline_names(table, contrasts))}"


def _verdicts(tested: list[Contrast], baseline: str) -> str:
    sentences = []
    for verdict in ("better", "worse"):
        supported = sorted((c for c in tested if c.verdict == verdict), key=lambda c: -abs(c.difference))
        names = ", ".join(f"{c.group.label} ({100 * c.difference:+.2f})" for c in supported[:_MOST_NAMED])
        more = f" and {len(supported) - _MOST_NAMED} more" if len(supported) > _MOST_NAMED else ""
        sentences += [f"{verdict.capitalize()} than {baseline}: {names}{more}."] if supported else []
    unclaimed = sum("no claim" in contrast.verdict for contrast in tested)
    if not sentences and unclaimed < len(tested):
        sentences.append(f"No difference from {baseline} is supported.")
    if unclaimed:
        sentences.append(f"Too few seeds or predictions for a claim: {counted(unclaimed, 'row')}.")
    return " ".join(sentences)


def contrast_table(table: ScoreTable, contrasts: Contrasts) -> Table:
    """Returns the table of differences from the baselines, with their tests."""
    tested = [contrasts[group] for group in table.groups if group in contrasts]
    rows: list[TableRow] = [
        {
            "task": table.columns[contrast.group.column],
            "method": contrast.group.label,
            "against": contrast.baseline.label,
            "difference": points(contrast.difference, "+"),
            "bootstrap 95%": interval(contrast.interval, "+"),
            "p, better": _p_value(contrast.p_better),
            "p, differs": _p_value(contrast.p_value),
            "p, after Holm": _p_value(contrast.p_holm),
            "verdict": Value(contrast.verdict, is_bold=contrast.verdict == "better"),
        }
        for contrast in tested
    ]
    tests = sum(contrast.p_holm is not None for contrast in tested)
    caption = f"Differences in points, with {table.title}."
    caption += f" Holm's correction is over {counted(tests, 'test')}." * bool(tests)
    caption += " Only those that pass the t-test were bootstrapped." * (tests > MOST_RESAMPLED)
    return Table.from_rows("differences", caption, rows)


def _p_value(value: float | None) -> Value:
    return Value("< 0.001", value) if value is not None and value < 0.001 else number(value, ".3f")


def detail_table(comparison: Comparison, table: ScoreTable) -> Table:
    """Returns the table of each result's interval, other metrics, size and settings."""
    groups = [group for group in table.groups if group.entries]
    students = [group for group in groups if group.is_result]
    framework = ("lr", "epochs", "batch_size", "max_length", "select", "augment")
    varied = [key for key in framework if len({group.config.get(key) for group in students}) > 1]
    keys = list(dict.fromkeys([*varied, *comparison.swept]))

    def table_row(group: SeedGroup) -> TableRow:
        result, spread = group.result, Spread.from_values(group.scores)
        others = (
            f"{'' if split == 'dev' else f'{split} '}{comparison.names(name)} "
            f"{100 * metric_spread(group, split, name).mean:.2f}"
            for split, metrics in result["metrics"].items()
            for name in metrics
            if (split, name) != ("dev", group.column.metric)
        )
        seconds = fmean(record.result["train_seconds"] for record in group.entries)
        return {
            "task": table.columns[group.column],
            "method": group.title,
            "seeds": number(spread.n, "d"),
            "mean": Value(points(spread.mean).text, spread.mean, group.flaws),
            "95% over seeds": interval(spread.interval),
            "of teacher": number(group.share_kept, ".1%"),
            "chosen on": chosen_on(group.choices),
            "other metrics": ", ".join(others),
            "parameters": Value(f"{size / 1e6:.1f}M", size) if (size := result["parameters"]) else "",
            "training, s": number(seconds or None, ",.0f"),
            "settings": comparison.settings(group, keys),
            "command": Value(group.command, is_code=True),
        }

    return Table.from_rows(
        "details", f"Each result with {table.title}.", [table_row(group) for group in groups]
    )


def metric_spread(group: SeedGroup, split: str, name: str) -> Spread:
    """Returns the spread of one metric over the group's seeds."""
    by_seed = (record.result["metrics"].get(split, {}) for record in group.entries)
    return Spread.from_values([metrics[name] for metrics in by_seed if name in metrics])


def flaw_table(comparison: Comparison) -> Table:
    """Returns the table of the runs that failed, are damaged, have not finished, or collapsed."""
    stored = comparison.reading

    def described(run: str) -> str:
        known = stored.entries[run].result if run in stored.entries else stored.failure(run)
        settings: dict[str, object] = {
            key: known[key] for key in ("role", "method", "task", "seed") if key in known
        }
        settings |= next((membership.settings for membership in comparison.sweep_index.memberships(run)), {})
        return " ".join(f"{key}={shown(value)}" for key, value in settings.items() if value != "student")

    flaws = {run: (state.state, state.detail) for run, state in stored.missing.items()} | {
        run: ("collapsed", "It gives every dev row the same answer. Its score counts.")
        for run, record in stored.entries.items()
        if record.is_collapsed
    }
    rows: list[TableRow] = [
        {"run": run, "state": state, "settings": described(run), "cause": cause}
        for run, (state, cause) in sorted(flaws.items(), key=lambda flaw: flaw[1][0] == "waiting")
    ]
    return Table.from_rows("flaws", "Runs that failed, are damaged, have not finished, or collapsed.", rows)


def run_table(comparison: Comparison) -> Table:
    """Returns the table with a row for each finished student run."""

    def table_row(group: SeedGroup, index: int) -> TableRow:
        record = group.entries[index]
        return {
            "run": record.id,
            "kind": "search" if group.role == "trial" else "result",
            "task": comparison.titles[group.column],
            "method": group.display,
            "settings": comparison.settings(group, comparison.swept),
            "seed": number(record.seed, "d"),
            "score": Value(points(record.score).text, record.score, "collapsed" * bool(record.is_collapsed)),
            HOLDOUT: points(selected_by(record.result)) if HOLDOUT in record.result["metrics"] else "",
            "command": Value(record.result["command"], is_code=True),
        }

    students = (group for group in comparison.cells if group.role != "teacher")
    rows = [table_row(group, index) for group in students for index in range(len(group.entries))]
    return Table.from_rows(
        "runs", "Every finished student, with the points of searches.", rows, is_for_print=False
    )
