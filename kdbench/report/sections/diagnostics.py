"""The section of the papers' diagnostics, from stored analyses and curves."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from pydantic import ValidationError
from scipy import stats

from kdbench.report.document import Section, Table, Value, number, points
from kdbench.report.figures.curves import mean_curves
from kdbench.report.figures.diagnostics import Analysed, diagnostic_figures
from kdbench.report.results.comparison import Comparison, grouped
from kdbench.report.sections.scores import Record
from kdbench.runs.analyses import Analysis

Measured = tuple[str, str, dict[str, float]]  # a task, a row, and its relation differences

_LOGGED = "terms/rd_"
_LAST_POINTS = 5  # each is of one batch, and the very last may be of a few examples


def stored_analyses(study: Comparison) -> dict[str, Analysis]:
    found = {}
    for run, entry in study.reading.entries.items():
        if entry.folder is None:
            continue
        try:
            found[run] = Analysis.model_validate_json(entry.folder.analysis.read_bytes())
        except FileNotFoundError:
            continue
        except (OSError, ValidationError):
            study.reading.problems.append(f"{entry.folder.analysis} cannot be read. Analyse the run again.")
    return found


def diagnostic_sections(study: Comparison, analyses: Mapping[str, Analysis]) -> tuple[Section, Section]:
    analysed = list(_named(study, analyses))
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
        *_logged_tables(study),
    ]
    numbers = Section("Diagnostics", tables=tables, figures=list(diagnostic_figures(analysed)))
    return numbers, Section("Disagreements", tables=[_disagreement_table(analysed)])


def _over_seeds(analysed: list[Analysed]) -> Iterator[Measured]:
    """The students' relation differences on dev."""
    students = (own for own in analysed if own.found.run != own.found.teacher)
    for (task, row), seeds in grouped(students, lambda own: (own.task, own.row)).items():
        if values := [own.found.insides.relation_difference for own in seeds if own.found.insides]:
            yield task, row, {kind: fmean(own[kind] for own in values) for kind in values[0]}


def _named(study: Comparison, analyses: Mapping[str, Analysis]) -> Iterator[Analysed]:
    left = dict(analyses)
    for cell in study.cells:
        # A teacher without a run of its own stands in its student's folder.
        own = [
            entry for entry in cell.entries if entry.id in left and study.reading.entries[entry.id] is entry
        ]
        for entry in own:
            label = "teacher: " * (cell.role == "teacher") + (cell.label or f"{cell.display} {entry.id[:8]}")
            seed = f" seed={entry.seed}" * (len(own) > 1)
            yield Analysed(study.titles[cell.column], label, label + seed, left.pop(entry.id))
    for run, found in left.items():
        yield Analysed(study.reading.entries[run].result["task"], run, run, found)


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
    records = [
        {"task": own.task, "method": own.label, **found} for own in analysed if (found := fields(own.found))
    ]
    return Table.from_rows(name, caption, records)


def _restoration(found: Analysis) -> Record:
    return {name: points(value) for name, value in found.restoration.items()} | {
        "run": found.run,
        "teacher": found.teacher,
    }


def _structure(found: Analysis) -> Record:
    if (insides := found.insides) is None:
        return {}
    ours, theirs = (insides.intra_class_similarity.get(side, {}) for side in ("student", "teacher"))
    return {
        "rows": number(insides.rows, "d"),
        "CKA": number(insides.mean_diagonal, ".3f"),
        "CKA of noise": number(insides.noise_cka, ".3f"),
        **_differences(insides.relation_difference),
        **{f"ICS, {name}": Value(f"{value:.3f} ({theirs[name]:.3f})", value) for name, value in ours.items()},
    }


def _differences(values: dict[str, float]) -> Record:
    return {f"RD {name.replace('_', ' ')}": number(value, "#.3g") for name, value in values.items()}


def _cost(found: Analysis) -> Record:
    training: Record = (
        {"training, × kd": number(found.time_against_kd, ".2f")} if found.time_against_kd else {}
    )
    if found.insides is None:
        return training
    ours, theirs = found.insides.cost["student"], found.insides.cost["teacher"]
    return {
        "parameters, M": number(ours.parameters, ",.1f", 1e-6),
        "FLOPs, M": number(ours.flops, ",.0f", 1e-6),
        "speed-up by FLOPs": number(theirs.flops / ours.flops, ".2f"),
        "latency, ms": number(ours.milliseconds, ".1f"),
        "measured speed-up": number(theirs.milliseconds / ours.milliseconds, ".2f"),
        "threads": number(found.insides.threads, "d"),
    } | training


def _logged_tables(study: Comparison) -> Iterator[Table]:
    logged: list[Measured] = []
    for board in study.boards:
        for cell in board.cells:
            if (
                cell.role == "student"
                and cell.entries
                and any(key.startswith("terms.rd_") for key in cell.facts)
            ):
                curves = mean_curves(cell).items()
                last = {
                    key.removeprefix(_LOGGED): fmean(value for _, value in line[-_LAST_POINTS:])
                    for key, line in curves
                    if key.startswith(_LOGGED)
                }
                logged.append((board.columns[cell.column], cell.label, last))
    records: list[Record] = [
        {"task": task, "method": row, **_differences(own)} for task, row, own in logged if own
    ]
    yield Table.from_rows(
        "differences-logged", "Relation differences at the end, as means over seeds.", records
    )
    yield _rank_table("ranks-logged", "at the end of training", logged)


def _rank_table(name: str, when: str, measured: list[Measured]) -> Table:
    """FSD's Table 7."""
    ranks: dict[str, dict[str, float]] = {}  # by row and task
    for task, own in grouped((row for row in measured if row[2]), lambda row: row[0]).items():
        shared = [kind for kind in own[0][2] if all(kind in values for *_, values in own)]
        if len(own) > 1 and shared:
            by_kind = stats.rankdata([[values[kind] for kind in shared] for *_, values in own], axis=0)
            for (_, label, _), rank in zip(own, by_kind.mean(1), strict=True):
                ranks.setdefault(label, {})[task] = float(rank)
    tasks = list(dict.fromkeys(task for own in ranks.values() for task in own))
    records: list[Record] = [
        {
            "method": label,
            **{task: number(own.get(task), ".2f") for task in tasks},
            "average": number(fmean(own.values()) if len(own) == len(tasks) > 1 else None, ".2f"),
        }
        for label, own in ranks.items()
    ]
    return Table.from_rows(
        name, f"Average rank of the relation differences {when}. 1 is nearest the teacher.", records
    )


def _disagreement_table(analysed: list[Analysed]) -> Table:
    records: list[Record] = [
        {
            "task": own.task,
            "method": own.label,
            "row": number(example.row, "d"),
            "text": " // ".join(example.texts),
            "label": example.label,
            "student": example.student,
            "teacher": example.teacher,
            "distance": number(example.distance, ".2f"),
        }
        for own in analysed
        for example in own.found.disagreements
    ]
    return Table.from_rows("disagreements", "The dev rows on which student and teacher differ most.", records)
