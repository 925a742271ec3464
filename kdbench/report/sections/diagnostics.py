"""The section of the papers' diagnostics, from stored analyses and curves."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from pydantic import ValidationError
from scipy import stats

from kdbench.report.document import Section, Table, Value, number, points
from kdbench.report.figures.curves import mean_curves
from kdbench.report.figures.diagnostics import Analysed, diagnostic_figures
from kdbench.report.results.comparison import Comparison, grouped
from kdbench.report.sections.scores import TableRow
from kdbench.runs.analyses import Analysis

Measured = tuple[str, str, dict[str, float]]  # a task, a row, and its relation differences

_LOGGED = "terms/rd_"
_LAST_POINTS = 5  # each is of one batch, and the very last may be of a few examples


def stored_analyses(comparison: Comparison) -> dict[str, Analysis]:
    """Reads the runs' stored analyses, by id. One that cannot be read is noted as a problem."""
    found = {}
    for run, record in comparison.reading.entries.items():
        if record.folder is None:
            continue
        try:
            found[run] = Analysis.model_validate_json(record.folder.analysis.read_bytes())
        except FileNotFoundError:
            continue
        except (OSError, ValidationError):
            comparison.reading.problems.append(
                f"{record.folder.analysis} cannot be read. Analyse the run again."
            )
    return found


def diagnostic_sections(comparison: Comparison, analyses: Mapping[str, Analysis]) -> tuple[Section, Section]:
    """Returns the section of diagnostics and that of disagreements."""
    analysed = list(_named(comparison, analyses))
    on_dev = list(_over_seeds(analysed))
    tables = [
        _table(
            "restoration",
            "Restoration rate × 100: the student against its teacher's dev predictions.",
            analysed,
        ),
        _table("structure", _STRUCTURE, analysed),
        _table("cost", _COST, analysed),
        _rank_table("ranks-dev", "on dev", on_dev),
        *_logged_tables(comparison),
    ]
    numbers = Section("Diagnostics", tables=tables, figures=list(diagnostic_figures(analysed)))
    return numbers, Section("Disagreements", tables=[_disagreement_table(analysed)])


def _over_seeds(analysed: list[Analysed]) -> Iterator[Measured]:
    """Yields the students' relation differences on dev, as means over seeds."""
    students = (run for run in analysed if run.found.run != run.found.teacher)
    for (task, row), seeds in grouped(students, lambda run: (run.task, run.row)).items():
        if values := [run.found.insides.relation_difference for run in seeds if run.found.insides]:
            yield task, row, {kind: fmean(by_kind[kind] for by_kind in values) for kind in values[0]}


def _named(comparison: Comparison, analyses: Mapping[str, Analysis]) -> Iterator[Analysed]:
    left = dict(analyses)
    for group in comparison.cells:
        # A teacher without a run of its own stands in its student's folder.
        records = [
            record
            for record in group.entries
            if record.id in left and comparison.reading.entries[record.id] is record
        ]
        for record in records:
            label = "teacher: " * (group.role == "teacher") + (
                group.label or f"{group.display} {record.id[:8]}"
            )
            seed = f" seed={record.seed}" * (len(records) > 1)
            yield Analysed(comparison.titles[group.column], label, label + seed, left.pop(record.id))
    for run, found in left.items():
        yield Analysed(comparison.reading.entries[run].result["task"], run, run, found)


_STRUCTURE = (
    "CKA is the mean diagonal of the heat map over batches. Much of it comes from the texts' lengths, so "
    "read it against that of noise. RD is the relation difference, within (intra) or between (inter) "
    "examples. ICS is the intra-class cosine similarity, with the teacher's in brackets."
)
_COST = (
    "FLOPs are those of the linear layers for 128 tokens. Latency is the median for one text on a CPU. "
    "Speed-ups are over the teacher. Training time is the whole run's, against kd's of the same size."
)


def _table(name: str, caption: str, analysed: list[Analysed]) -> Table:
    fields = {"restoration": _restoration, "structure": _structure, "cost": _cost}[name]
    rows = [
        {"task": run.task, "method": run.label, **found} for run in analysed if (found := fields(run.found))
    ]
    return Table.from_rows(name, caption, rows)


def _restoration(found: Analysis) -> TableRow:
    return {name: points(value) for name, value in found.restoration.items()} | {
        "run": found.run,
        "teacher": found.teacher,
    }


def _structure(found: Analysis) -> TableRow:
    if (insides := found.insides) is None:
        return {}
    student, teacher = (insides.intra_class_similarity.get(side, {}) for side in ("student", "teacher"))
    return {
        "rows": number(insides.rows, "d"),
        "CKA": number(insides.mean_diagonal, ".3f"),
        "CKA of noise": number(insides.noise_cka, ".3f"),
        **_differences(insides.relation_difference),
        **{
            f"ICS, {name}": Value(f"{value:.3f} ({teacher[name]:.3f})", value)
            for name, value in student.items()
        },
    }


def _differences(values: dict[str, float]) -> TableRow:
    return {f"RD {name.replace('_', ' ')}": number(value, "#.3g") for name, value in values.items()}


def _cost(found: Analysis) -> TableRow:
    training: TableRow = (
        {"training, × kd": number(found.time_against_kd, ".2f")} if found.time_against_kd else {}
    )
    if found.insides is None:
        return training
    student, teacher = found.insides.cost["student"], found.insides.cost["teacher"]
    return {
        "parameters, M": number(student.parameters, ",.1f", 1e-6),
        "FLOPs, M": number(student.flops, ",.0f", 1e-6),
        "speed-up by FLOPs": number(teacher.flops / student.flops, ".2f"),
        "latency, ms": number(student.milliseconds, ".1f"),
        "measured speed-up": number(teacher.milliseconds / student.milliseconds, ".2f"),
        "threads": number(found.insides.threads, "d"),
    } | training


def _logged_tables(comparison: Comparison) -> Iterator[Table]:
    logged: list[Measured] = []
    for table in comparison.tables:
        for group in table.groups:
            if group.is_result and any(key.startswith("terms.rd_") for key in group.config):
                curves = mean_curves(group).items()
                last = {
                    key.removeprefix(_LOGGED): fmean(value for _, value in line[-_LAST_POINTS:])
                    for key, line in curves
                    if key.startswith(_LOGGED)
                }
                logged.append((table.columns[group.column], group.label, last))
    rows: list[TableRow] = [
        {"task": task, "method": row, **_differences(differences)}
        for task, row, differences in logged
        if differences
    ]
    yield Table.from_rows("differences-logged", "Relation differences at the end, as means over seeds.", rows)
    yield _rank_table("ranks-logged", "at the end of training", logged)


def _rank_table(name: str, when: str, measured: list[Measured]) -> Table:
    """Returns each row's average rank by relation difference, as in FSD's Table 7."""
    ranks: dict[str, dict[str, float]] = {}  # by row and task
    for task, of_task in grouped((row for row in measured if row[2]), lambda row: row[0]).items():
        shared = [kind for kind in of_task[0][2] if all(kind in values for *_, values in of_task)]
        if len(of_task) > 1 and shared:
            by_kind = stats.rankdata([[values[kind] for kind in shared] for *_, values in of_task], axis=0)
            for (_, label, _), rank in zip(of_task, by_kind.mean(1), strict=True):
                ranks.setdefault(label, {})[task] = float(rank)
    tasks = list(dict.fromkeys(task for by_task in ranks.values() for task in by_task))
    rows: list[TableRow] = [
        {
            "method": label,
            **{task: number(by_task.get(task), ".2f") for task in tasks},
            "average": number(fmean(by_task.values()) if len(by_task) == len(tasks) > 1 else None, ".2f"),
        }
        for label, by_task in ranks.items()
    ]
    return Table.from_rows(
        name, f"Average rank of the relation differences {when}. 1 is nearest the teacher.", rows
    )


def _disagreement_table(analysed: list[Analysed]) -> Table:
    rows: list[TableRow] = [
        {
            "task": run.task,
            "method": run.label,
            "row": number(example.row, "d"),
            "text": " // ".join(example.texts),
            "label": example.label,
            "student": example.student,
            "teacher": example.teacher,
            "distance": number(example.distance, ".2f"),
        }
        for run in analysed
        for example in run.found.disagreements
    ]
    return Table.from_rows("disagreements", "The dev rows on which student and teacher differ most.", rows)
