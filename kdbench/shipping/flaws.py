"""What makes an exported student unfit for use, in sentences for the terminal and the model card."""

from collections.abc import Iterator

from pyarrow import parquet

from kdbench.console import counted
from kdbench.errors import UserError
from kdbench.runs.store import has_teacher_model
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.measure import Form

_MOST_LOSS = 0.02  # of any dev metric, from PyTorch to an exported form
_LEAST_AGREEMENT = 0.9
_MOST_DEVIATION = 0.25  # of the scores' standard deviation


def find_flaws(run: FinishedRun, forms: list[Form]) -> list[str]:
    """Returns a sentence for each flaw of the student. `forms` are the student's in ONNX."""
    return [
        *_constant_prediction(run),
        *_size(run),
        *(flaw for form in forms for flaw in _export_damage(run, form)),
    ]


def _constant_prediction(run: FinishedRun) -> Iterator[str]:
    try:
        run.require_predictions()
    except UserError as error:
        yield f"its answers were not checked, since {error}"
        return
    stored = parquet.read_table(run.folder.predictions("dev"), columns=["prediction", "label"])
    predictions, labels = stored["prediction"].to_pylist(), stored["label"].to_pylist()
    if all(label == labels[0] for label in labels):  # one answer is then right
        return
    if answer := run.kind.constant_prediction(predictions, labels):
        yield (
            f"the student predicts {answer}, for all {len(labels):,} dev rows. "
            "More epochs or another lr may help."
        )


def _size(run: FinishedRun) -> Iterator[str]:
    parameters, teacher = run.result["parameters"], run.result.get("teacher")
    if teacher and has_teacher_model(run.result) and parameters >= teacher["parameters"]:
        yield (
            f"the student is no smaller than its teacher: {parameters:,} parameters against "
            f"{teacher['parameters']:,}. Lower student.layers, or name a smaller student.checkpoint."
        )


def _export_damage(run: FinishedRun, form: Form) -> Iterator[str]:
    """Yields a flaw if the exported form predicts much worse, or otherwise, than the student.

    A metric alone can miss it: a correlation ignores scale, and changed answers can cancel.
    """
    signs = [
        f"{name} falls from {100 * value:.2f} to {100 * form.metrics[name]:.2f}"
        for name, value in run.result["metrics"]["dev"].items()
        if name in form.metrics and value - form.metrics[name] > _MOST_LOSS + 1e-9
    ]
    if form.agreement is not None and form.agreement < _LEAST_AGREEMENT:
        signs.append(f"{1 - form.agreement:.0%} of the answers change")
    if form.deviation is not None and form.deviation > _MOST_DEVIATION:
        signs.append(f"the scores move by {form.deviation:.3g} of their standard deviation")
    if signs:
        kind, rows = form.name.removeprefix("student, "), counted(run.result["rows"]["dev"], "dev row")
        remedy = "Use onnx/model.onnx" if "int8" in kind else "Use the PyTorch model"
        yield f"{kind} harms the student: on {rows}, {', and '.join(signs)}. {remedy} instead."
