"""An evaluation as a document, for the terminal and the page."""

from matplotlib.axes import Axes

from kdbench.assessment.intervals import MOST_RESAMPLED
from kdbench.assessment.limits import available_measures
from kdbench.assessment.results import Estimate, Evaluation, Scored, Verdict
from kdbench.report.document import Document, Section, Table, Value, interval, number, points
from kdbench.report.figures.canvas import MUTED, Figure, add_legend, name_axes, short, styles_for
from kdbench.tasks.kinds.answers.base import Scoring
from kdbench.tasks.kinds.answers.catalog import form_of_kind
from kdbench.tasks.kinds.answers.details import Answer, Label

_MOST_IN_MATRIX = 12  # classes
_MOST_CONFUSIONS = 200
_LONGEST_NAME, _LONGEST_TEXT = 60, 300

Row = dict[str, Value | str]


def document_of(found: Evaluation) -> Document:
    """Returns the evaluation's sections. The first has the scores, and is never empty."""
    against = f", against {found.teacher.name}" if found.teacher else ""
    classes = [_per_class(found), *([_confusion(found)] if found.model.confusion else [])]
    notes = [*found.notes, *(f"Warning: {warning}" for warning in found.warnings), *score_notes(found)]
    sections = [
        Section("Scores", notes, [_scores(found)], findings=list(map(in_words, found.verdicts))),
        Section("Classes", tables=classes),
        _calibration(found),
        Section("Rows", tables=[_notable_rows(found)]),
    ]
    return Document(
        f"Evaluation of {found.model.name}", f"{found.rows:,} rows of {found.file}{against}", sections
    )


def in_words(verdict: Verdict) -> str:
    bound = f"the {verdict.side}imum of {verdict.limit:.10g}"
    if verdict.value is None:
        return f"{verdict.metric} is undefined on these rows, so it does not meet {bound}."
    if verdict.passed:
        return f"{verdict.metric} is {verdict.value:.6g}, which meets {bound}."
    side = "below" if verdict.side == "min" else "above"
    return f"{verdict.metric} is {verdict.value:.6g}, {side} {bound}."


def _scoring(found: Evaluation) -> Scoring:
    return form_of_kind(found.lists).scoring(found.classes)


def _models(found: Evaluation) -> dict[str, Scored]:
    return {"Model": found.model} | ({"Teacher": found.teacher} if found.teacher else {})


def score_notes(found: Evaluation) -> list[str]:
    """Returns what a reader of the scores must know about the models and the metrics."""
    notes = []
    for role, model in _models(found).items():
        share = f"{100 * model.truncated_share:.3g}%"
        notes.append(f"{role}: {model.name}; {share} of the rows were cut to {model.max_length} tokens.")
        notes += filter(None, [model.reading])
    if found.classes and "f1" in found.model.metrics:
        notes.append(f"f1 is that of the class {found.classes[1]!r}.")
    if found.teacher:
        meaning = _scoring(found).agreement_meaning
        notes.append(
            f"agreement is {meaning}.{' Without labels, either may be wrong.' * (not found.labelled)}"
        )
    if found.rows > MOST_RESAMPLED:
        notes.append(f"The intervals come from a sample of {MOST_RESAMPLED:,} rows, scaled to all of them.")
    return notes


def _scores(found: Evaluation) -> Table:
    measures = available_measures(_scoring(found), found.labelled, found.teacher is not None)

    def fields(name: str, estimate: Estimate | None, sign: str = "") -> list[Value]:
        if estimate is None or estimate.low is None or estimate.high is None:
            return [Value("undefined" if estimate else ""), Value()]
        if measures[name].is_fraction:
            return [points(estimate.value, sign), interval((estimate.low, estimate.high), sign)]
        bounds = f"{estimate.low:{sign}.4g} to {estimate.high:{sign}.4g}"
        return [number(estimate.value, f"{sign}.4g"), Value(bounds, estimate.low)]

    columns = [("Model", found.model.metrics | found.agreement, "")]
    if found.teacher and found.labelled:
        columns += [("Teacher", found.teacher.metrics, ""), ("Difference", found.differences, "+")]
    rows = [
        [Value(name), *(field for _, of, sign in columns for field in fields(name, of.get(name), sign))]
        for name in columns[0][1]
    ]
    header = ["Metric", *(name for title, *_ in columns for name in (title, "95% interval"))]
    caption = "Fractions are times 100. The intervals are a bootstrap over rows."
    if errors := [name for name in columns[0][1] if measures[name].is_error]:
        caption += f" Lower is better for {', '.join(errors)}."
    return Table("scores", caption, header, rows)


def _per_class(found: Evaluation) -> Table:
    teachers = {own.name: own.f1 for own in (found.teacher.per_class if found.teacher else [])}
    classes, caption = found.model.per_class, "The model's scores by class" + _against(found)
    if len(classes) > _MOST_IN_MATRIX:
        classes = sorted((own for own in classes if own.f1 is not None), key=lambda own: own.f1 or 0)
        caption += " Those that occur are listed, the lowest F1 first."
    rows: list[Row] = [
        {
            "Class": short(own.name, _LONGEST_NAME),
            "Precision": points(own.precision),
            "Recall": points(own.recall),
            "F1": points(own.f1),
            "Teacher's F1": points(teachers.get(own.name)),
            "Support": number(own.support, "d"),
        }
        for own in classes
    ]
    return Table.from_rows("classes", caption, rows)


def _confusion(found: Evaluation) -> Table:
    side = "Label" if found.labelled else "Teacher"
    classes = [own.name for own in found.model.per_class if own.support or own.predicted]
    cells = {(cell.reference, cell.predicted): cell.rows for cell in found.model.confusion}
    if len(classes) <= _MOST_IN_MATRIX:
        names = [short(name, _LONGEST_NAME) for name in classes]
        rows = [
            [Value(name), *(number(cells.get((true, said), 0), "d") for said in classes)]
            for name, true in zip(names, classes, strict=True)
        ]
        caption = "The confusion matrix, with a column for each of the model's answers" + _against(found)
        return Table("confusion", caption, [side, *names], rows)
    rows = [
        [*(Value(short(name, _LONGEST_NAME)) for name in pair), number(count, "d")]
        for pair, count in cells.items()
        if pair[0] != pair[1]
    ]
    caption = f"The most frequent of {len(rows):,} confusions" + _against(found)
    return Table("confusion", caption, [side, "Model", "Rows"], rows[:_MOST_CONFUSIONS])


def _against(found: Evaluation) -> str:
    return "." if found.labelled else ", against the teacher's answers."


def _calibration(found: Evaluation) -> Section:
    models = {role: model.reliability for role, model in _models(found).items() if model.reliability}

    def draw(axes: Axes) -> None:
        axes.plot([0, 100], [0, 100], color=MUTED, linestyle=":")
        for role, style in styles_for(models).items():
            spots = [(100 * each.confidence, 100 * each.accuracy) for each in models[role]]
            axes.plot(*zip(*spots, strict=True), gid=role, **style)
        name_axes(axes, "Reliability", "Mean confidence", "Accuracy")
        add_legend(axes)

    rows: list[Row] = [
        {
            "Confidence": Value(f"{100 * each.low:.0f} to {100 * each.high:.0f}", each.low),
            "Rows": number(each.rows, "d"),
            "Mean confidence": points(each.confidence),
            "Accuracy": points(each.accuracy),
        }
        for each in found.model.reliability
    ]
    table = Table.from_rows("reliability", "How often the model is right, by how sure it is.", rows)
    figure = Figure("reliability", "A point below the dotted line is too sure of itself.", draw, height=3.4)
    return Section("Calibration", tables=[table], figures=[figure] if models else [])


def _notable_rows(found: Evaluation) -> Table:
    rows: list[Row] = [
        {
            found.unit.capitalize(): number(row.number, "d"),
            "Label": _label(row.label),
            "Model": _answer(row.model),
            "Teacher": _answer(row.teacher),
            # `short` also blanks the control characters that a terminal would act on.
            **{
                name: short(text, _LONGEST_TEXT)
                for name, text in zip(("Text", "Pair"), row.texts, strict=False)
            },
        }
        for row in found.notable_rows
    ]
    errors = f"The model's {_scoring(found).worst_errors} errors."
    return Table.from_rows(
        "rows", "The rows on which the two disagree most." if found.teacher else errors, rows
    )


def _label(label: Label | None) -> Value:
    return Value(short(label, _LONGEST_NAME)) if isinstance(label, str) else number(label, ".4g")


def _answer(answer: Answer | None) -> Value:
    shown = _label(answer.prediction if answer else None)
    return Value(f"{shown.text} ({answer.confidence:.1%})") if answer and answer.confidence else shown
