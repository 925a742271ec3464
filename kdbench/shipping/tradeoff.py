"""Score against latency and size, and the smallest student that is good enough."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from statistics import fmean

import torch

from kdbench.console import counted, log
from kdbench.files import write_json
from kdbench.models.sources import weight_files
from kdbench.runs.completeness import incomplete_note, incomplete_splits
from kdbench.runs.manifest import Manifest
from kdbench.runs.store import Result, Store, dev_score
from kdbench.runs.timings import Timings, model_key, read_timings, teacher_key
from kdbench.shipping.measure import TIMED_ROWS


@dataclass(frozen=True)
class Row:
    """One model's size, score and latency."""

    name: str  # a run's id, of several seeds the first; or `teacher`
    layers: int
    parameters: int
    score: float  # on dev; the mean over seeds
    milliseconds: float | None  # None if no weights were kept


@dataclass(frozen=True)
class Tradeoff:
    """A teacher and its students on one task, by size, score and latency."""

    task: str
    metric: str
    dev_rows: int
    max_loss: float
    teacher: Row
    students: list[Row]  # the smallest first
    incomplete: tuple[str, ...]  # the official splits that lack some of their rows

    @property
    def choice(self) -> Row | None:
        """The smallest student within `max_loss` of the teacher's score, if there is one."""
        return next(
            (row for row in self.students if self.teacher.score - row.score <= self.max_loss + 1e-9), None
        )

    def table(self) -> tuple[list[str], list[list[str]]]:
        def cells(row: Row) -> list[str]:
            size = [str(row.layers), f"{row.parameters / 1e6:.1f}M", f"{4 * row.parameters / 1e6:.0f}"]
            size = size if row.parameters else [""] * 3  # a table's columns have none
            scores = [
                f"{100 * row.score:.2f}",
                "" if row is self.teacher else f"{100 * (self.teacher.score - row.score):.2f}",
            ]
            if not (row.milliseconds and self.teacher.milliseconds):
                return [row.name, *size, *scores, "", ""]
            return [
                row.name,
                *size,
                *scores,
                f"{row.milliseconds:.1f}",
                f"{self.teacher.milliseconds / row.milliseconds:.1f}x",
            ]

        header = [self.task, "layers", "params", "MB", self.metric, "points lost", "ms a text", "speed-up"]
        return header, [cells(row) for row in (self.teacher, *reversed(self.students))]

    def verdict(self) -> str:
        """Returns the text that names the choice, and says how it was measured."""
        method = (
            f"Scores are on {self.dev_rows:,} dev rows, which also make this choice. Times are medians of up "
            f"to {TIMED_ROWS} texts, one at a time, on {counted(torch.get_num_threads(), 'CPU thread')}.\n"
        )
        if self.incomplete:
            method += f"{incomplete_note(self.incomplete)}\n"
        within = f"within {100 * self.max_loss:g} points of the teacher (sweep.max_loss={self.max_loss:g})"
        if (choice := self.choice) is None:
            return f"{method}No student is {within}. More epochs, or task.unlabeled, may help."
        export = f"kdbench export {choice.name} --int8"
        return f"{method}The smallest student {within} has {counted(choice.layers, 'layer')}: {export}"


def tradeoffs(manifest: Manifest, store: Store) -> Iterator[Tradeoff]:
    """Yields a trade-off for each task and teacher. They are also written beside the manifest."""
    groups: dict[tuple[str, str], dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for run in manifest.final_runs:
        if (result := store.run(run).result()) and "teacher" in result:
            settings = repr({key: value for key, value in manifest.settings[run].items() if key != "seed"})
            groups[result["data_digest"], result["teacher"]["weights_digest"]][settings].append(result)
    timings, max_loss = read_timings(store, manifest.id), manifest.max_loss or 0
    found = [_tradeoff(list(students.values()), store, timings, max_loss) for students in groups.values()]
    try:
        write_json(store.sweep(manifest.id) / "tradeoff.json", list(map(asdict, found)))
    except OSError as error:  # the runs are stored by now, and the table is still worth showing
        log.warning(f"cannot write {error.filename} ({error.strerror}).")
    yield from found


def _tradeoff(students: list[list[Result]], store: Store, timings: Timings, max_loss: float) -> Tradeoff:
    first, metric = students[0][0], students[0][0]["primary_metric"]

    def row(seeds: list[Result]) -> Row:
        shown = next((result for result in seeds if weight_files(store.run(result["id"]).model)), seeds[0])
        score, milliseconds = fmean(map(dev_score, seeds)), timings.get(model_key(shown))
        return Row(shown["id"], shown["model"]["layers"], shown["parameters"], score, milliseconds)

    rows = list(map(row, students))
    teacher = first["teacher"]
    teacher_row = Row(
        "teacher",
        teacher["layers"],
        teacher["parameters"],
        first["teacher_metrics"]["dev"][metric],
        timings.get(teacher_key(first)),
    )
    return Tradeoff(
        first["task"],
        metric,
        first["rows"]["dev"],
        max_loss,
        teacher_row,
        sorted(rows, key=lambda row: (row.parameters, -row.score)),
        incomplete_splits(first),
    )
