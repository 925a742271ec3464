"""Finds the teacher that a run is held against."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kdbench.analysis.answers import read_predictions
from kdbench.errors import UserError
from kdbench.models.sources import weights_digest
from kdbench.shipping.finished import FinishedRun, LoadedModel
from kdbench.tasks.kinds.base import StoredPredictions
from kdbench.tasks.split import Split


@dataclass(frozen=True)
class Reference:
    """A teacher: a run itself, or the one that taught a run."""

    run: FinishedRun
    is_its_teacher: bool

    @property
    def name(self) -> str:
        record = self.run.result["teacher"] if self.is_its_teacher else {"run": self.run.result["id"]}
        return str(record["run"] or record["checkpoint"])

    def predictions(self) -> StoredPredictions:
        return read_predictions(self.run.kind, self.run.folder, "teacher_" * self.is_its_teacher)

    def load(self, dev: Split) -> LoadedModel:
        """Loads the teacher. Raises UserError if its weights are gone or have changed."""
        if not self.is_its_teacher:
            return self.run.load(dev)
        record = self.run.result["teacher"]
        if tuned := self.run.teacher_run:
            tuned.require_weights()
        elif record["run"]:
            raise UserError(f"its teacher, run {record['run']}, no longer has its weights.")
        teacher = self.run.load_teacher(dev)
        is_same_checkpoint = tuned or teacher.metadata.source.version == record["version"]
        if not is_same_checkpoint or weights_digest(teacher.folder) != record["weights_digest"]:
            raise UserError(f"its teacher, {self.name}, has changed since the student was trained.")
        return teacher


def teacher_of(run: FinishedRun, named: Sequence[FinishedRun]) -> Reference:
    """Returns the teacher to hold `run` against: the one that taught it, or for a teacher itself.

    Failing that, it is the only teacher of the runs named with it, or of the store.
    """
    if "teacher" in run.result or run.result["role"] == "teacher":
        return Reference(run, "teacher" in run.result)
    stored = []
    for folder in run.store.runs():
        with suppress(UserError, OSError):
            stored += [replace(run, folder=folder, result=result)] if (result := folder.result()) else []
    for others in (named, stored):
        by_weights = {
            other.result.get("teacher", other.result)["weights_digest"]: Reference(
                other, "teacher" in other.result
            )
            for other in others
            if other.result.get("data_digest") == run.result["data_digest"]
            and ("teacher" in other.result or other.result["role"] == "teacher")
        }
        if len(by_weights) == 1:
            return by_weights.popitem()[1]
    found = f"{len(by_weights)} teachers" if by_weights else "no teacher"
    raise UserError(
        f"run {run.result['id']} learnt from no teacher, and {run.store.root} has {found} on its rows. "
        "Name one with --teacher RUN."
    )
