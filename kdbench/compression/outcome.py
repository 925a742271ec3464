"""The teacher and the exported student side by side: score, agreement, time and size."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from kdbench.assessment.classifiers import Classifier, open_classifier
from kdbench.assessment.evaluation import evaluate
from kdbench.assessment.names import find_model
from kdbench.compression.targets import Targets
from kdbench.compression.timing import BATCH_SIZE, milliseconds, timed_batches
from kdbench.console import counted
from kdbench.escaping import for_markdown, markdown_table
from kdbench.files import write_json, write_text
from kdbench.models.sources import weight_files
from kdbench.runs.store import dev_score
from kdbench.schema import Schema
from kdbench.shipping.export_folder import GRAPHS, RECORD, ExportFolder
from kdbench.shipping.exported import ExportedRun
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.measure import Form, megabytes
from kdbench.tasks.kinds.answers.base import Examples


class Measured(Schema):
    """One model, or one form of the student."""

    name: str
    score: float | None  # on the labelled file, if there is one
    agreement: float | None  # with the teacher, on the held-out texts
    batch_ms: float | None  # a text
    single_ms: float
    megabytes: float


@dataclass(frozen=True)
class Outcome:
    """What was measured of a compression. The teacher comes first, and then the student in PyTorch."""

    models: list[Measured]
    score_name: str | None
    agreement_name: str
    notes: list[str]

    @property
    def speedup(self) -> float:
        return (self.models[0].batch_ms or 0) / (self.models[1].batch_ms or 1)

    def table(self) -> tuple[list[str], list[list[str]]]:
        teacher = self.models[0]

        def beside(value: float | None, teachers: float | None, digits: int) -> str:
            gain = f" ({teachers / value:.1f}x)" if value and teachers and value != teachers else ""
            return "" if value is None else f"{value:.{digits}f}{gain}"

        scores = [self.score_name] if self.score_name else []
        header = ["Model", *scores, self.agreement_name, f"ms a text, by {BATCH_SIZE}", "ms, one text", "MB"]
        return header, [
            [
                model.name,
                *(
                    "" if value is None else f"{100 * value:.2f}"
                    for value in (*[model.score] * len(scores), model.agreement)
                ),
                beside(model.batch_ms, teacher.batch_ms, 2),
                beside(model.single_ms, teacher.single_ms, 2),
                beside(model.megabytes, teacher.megabytes, 1),
            ]
            for model in self.models
        ]

    def misses(self, targets: Targets) -> list[str]:
        """Returns a sentence for each target that the student does not meet."""
        found, smallest = [], min(model.megabytes for model in self.models[1:])
        trimming = " A larger --vocabulary splits fewer words." * bool(targets.vocabulary)
        if targets.speedup and self.speedup < targets.speedup:
            found.append(
                f"the student is {self.speedup:.2f} times as fast, short of --speedup {targets.speedup:g}. "
                "The "
                "same command times it again, which may help on a busy machine. Or ask for a little more, "
                "with "
                f"another --out.{trimming}"
            )
        if targets.size_mb and smallest > targets.size_mb:
            found.append(f"the student takes {smallest:.2f} MB, over --size-mb {targets.size_mb:g}.")
        if targets.max_loss and (loss := 1 - (self.models[1].agreement or 0)) > targets.max_loss + 1e-9:
            found.append(
                f"the student loses {loss:.4f} of {self.agreement_name}, over --max-loss "
                f"{targets.max_loss:g}. "
                f"More texts, more time or a larger student would help.{trimming}"
            )
        return found

    def add_to(self, folder: Path) -> None:
        """Adds it to an export's card and record."""
        section = ["## Beside the teacher", markdown_table(*self.table()), *map(for_markdown, self.notes)]
        card = (folder / "README.md").read_text(encoding="utf-8")
        write_text(
            folder / "README.md",
            card.replace("\n## Scores\n", "\n" + "\n\n".join(section) + "\n\n## Scores\n", 1),
        )
        measured = {"score": self.score_name, "models": [model.model_dump() for model in self.models]}
        write_json(folder / RECORD, json.loads((folder / RECORD).read_bytes()) | {"compression": measured})


def measure(
    run: FinishedRun,
    folder: Path,
    forms: list[Form],
    teacher: Classifier,
    examples: Examples | None,
    device: torch.device,
) -> Outcome:
    """Times the teacher and the student, and scores both and the export's graphs on `examples`."""
    held_out, metric = run.dev(), run.result["primary_metric"]
    both = run.load_teacher(held_out), run.load(held_out)
    batched, single = (
        milliseconds([(loaded.model, timed_batches(loaded.inputs, size)) for loaded in both], rounds=3)
        for size in (BATCH_SIZE, 1)
    )
    graphs = [form for form in forms if form.name.removeprefix("student, ") in GRAPHS]
    name, scores, notes = (
        _scores(run, folder, graphs, teacher, examples, device) if examples else (None, {}, [])
    )
    models = [
        Measured(
            name=side,
            score=scores.get(side),
            agreement=agreement,
            batch_ms=batch_ms,
            single_ms=single_ms,
            megabytes=megabytes(weight_files(loaded.folder)),
        )
        for side, agreement, batch_ms, single_ms, loaded in zip(
            ("teacher", "student"), (None, dev_score(run.result)), batched, single, both, strict=True
        )
    ]
    # The export timed its forms in turns, by another method, so each goes by its ratio to PyTorch there.
    pytorch = next((form.milliseconds for form in forms if form.name == "student, PyTorch"), 1)
    models += [
        Measured(
            name=form.name,
            score=scores.get(form.name),
            agreement=form.metrics[metric],
            batch_ms=None,
            single_ms=single[1] * form.milliseconds / pytorch,
            megabytes=form.megabytes,
        )
        for form in graphs
    ]
    notes += [
        f"Scores are times 100. {metric.replace('_', ' ').capitalize()} is with the teacher's answers on "
        f"{len(held_out):,} texts that were held out of training.",
        f"Times are on those texts, in plain transformers and fp32 or in ONNX Runtime, on "
        f"{counted(torch.get_num_threads(), 'CPU thread')}, tokenising aside. A batch is padded to its "
        "longest text.",
    ]
    return Outcome(models, name, metric.replace("_", " "), notes)


def _scores(
    run: FinishedRun,
    folder: Path,
    graphs: list[Form],
    teacher: Classifier,
    examples: Examples,
    device: torch.device,
) -> tuple[str, dict[str, float | None], list[str]]:
    """Returns the name of the main metric, each model's score by it, and a note on their difference."""
    student = open_classifier(find_model(str(folder), run.store, "--out"))
    found = evaluate(examples, student, teacher, device)
    name, main = next(iter(examples.scoring.measures.items()))
    assert found.teacher is not None
    assert examples.labels is not None
    scores = {"teacher": found.teacher.metrics[name].value, "student": found.model.metrics[name].value}
    for form in graphs:
        graph = folder / GRAPHS[form.name.removeprefix("student, ")]
        exported = ExportedRun(run.store, ExportFolder(folder), run.result, run.device, graph=graph)
        predictions = exported.predict_texts(examples.rows.texts)[0]
        score = main.value(examples.labels, examples.scoring.answers_in(predictions))
        scores[form.name] = float(score) if np.isfinite(score) else None
    gap = found.differences[name]
    if gap.value is None or gap.low is None or gap.high is None:
        return name, scores, []
    note = (
        f"On the {found.rows:,} rows of {Path(found.file).name}, the student's {name} differs from the "
        "teacher's by "
        f"{100 * gap.value:+.2f} (95% interval {100 * gap.low:+.2f} to {100 * gap.high:+.2f})."
    )
    return name, scores, [note]
