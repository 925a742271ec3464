"""Looks a sweep's runs up in the store: which are done, which are to do, and which are out of date."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kdbench.console import counted
from kdbench.models.integrity import find_damage
from kdbench.models.sources import weight_files
from kdbench.runs.identity import changed_terms
from kdbench.runs.store import Result, Store
from kdbench.sweep.compose.config import Config
from kdbench.sweep.compose.points import format_overrides
from kdbench.sweep.planning.specs import label_of
from kdbench.training.corrections import past_faults
from kdbench.training.spec import RunSpec

State = Literal["new", "resume", "paused", "retry", "redo", "done", "not needed"]


@dataclass(frozen=True)
class PlannedRun:
    """A run's spec, with its state in the store."""

    spec: RunSpec
    settings: dict[str, Any]  # its values on the axes that vary
    state: State
    result: Result | None  # as it stood at planning

    @property
    def is_pending(self) -> bool:
        return self.state not in ("done", "not needed")

    @property
    def teacher_id(self) -> str | None:
        return self.spec.teacher.run if self.spec.teacher else None

    def redone(self) -> "PlannedRun":
        """Returns the run marked to replace its stored result, or what it did before a pause."""
        if self.state == "paused" and (record := self.spec.rungs()):
            return replace(self, spec=self.spec.with_context(replaces=record.begun), state="redo")
        if self.result is None:
            return self
        return replace(self, spec=self.spec.with_context(replaces=self.result["finished"]), state="redo")

    def past_faults(self) -> list[str]:
        """Returns what an earlier release may have got wrong in its stored result, in words."""
        return [] if self.result is None else past_faults(self.spec, self.result)

    def changed_terms(self) -> list[str]:
        """Returns the terms whose source has changed since the run finished."""
        if self.result is None or self.result["term_sources"] == self.spec.term_sources:
            return []
        return changed_terms(self.result, self.spec.accepted_term_sources)


@dataclass
class PlannedRuns:
    """The runs of one stage, each with its state in the store.

    Points that resolve to the same run share it.
    """

    store: Store
    launched: Collection[str] = ()  # earlier in this sweep, and so not to be forced again
    is_provisional: bool = False  # planned with stand-ins for picks, so no model is worth reading yet
    _students: dict[str, PlannedRun] = field(default_factory=dict)
    _teachers: dict[str, PlannedRun] = field(default_factory=dict)
    _forced_teachers: set[str] = field(default_factory=set)
    _judged_teachers: set[str] = field(default_factory=set)  # wanted for their own scores
    _damaged_teachers: dict[str, str] = field(default_factory=dict)  # with what is wrong

    def add(
        self, student: RunSpec | None, teacher: RunSpec | None, settings: dict[str, Any], config: Config
    ) -> None:
        """Adds a point's runs. Without a student, the teacher is wanted for its own score."""
        if student is None:
            self._judged_teachers |= {teacher.id} if teacher else set()
        elif student.id not in self._students:
            run = self._look_up(student, settings)
            is_forced = config.force is True or (
                config.force == "stale" and (run.past_faults() or run.changed_terms())
            )
            self._students[student.id] = (
                run.redone() if is_forced and student.id not in self.launched else run
            )
        else:  # a key on which its points differ has no effect on it
            run = self._students[student.id]
            shared = {key: value for key, value in run.settings.items() if settings.get(key, value) == value}
            spec = run.spec.with_context(label=label_of(student.method, student.data.task.name, shared))
            self._students[student.id] = replace(run, spec=spec, settings=shared)
        if teacher is not None:
            if teacher.id not in self._teachers:
                teacher_settings = {
                    key: value for key, value in settings.items() if key.startswith("teacher.")
                }
                teacher = teacher.with_context(
                    label=f"{teacher.context.label} {format_overrides(teacher_settings)}".strip()
                )
                self._teachers[teacher.id] = self._look_up(teacher, teacher_settings)
            if config.teacher.force and teacher.id not in self.launched:
                self._forced_teachers.add(teacher.id)

    def students(self) -> list[PlannedRun]:
        return list(self._students.values())

    def teachers(self) -> list[PlannedRun]:
        """Returns the teacher runs, with states that follow from what the students need."""
        awaited = {run.teacher_id for run in self._students.values() if run.is_pending}

        def settled(run: PlannedRun) -> PlannedRun:
            run_id = run.spec.id
            if run_id in self._forced_teachers:
                return run.redone()
            if run_id in self._judged_teachers:
                return run
            if run_id not in awaited:
                return replace(run, state="not needed") if run.is_pending else run
            return run if run.result is None or self._can_teach(run) else run.redone()

        return [settled(run) for run in self._teachers.values()]

    def warnings(self) -> list[str]:
        """Returns the warnings about stored runs that are damaged, out of date or without weights."""
        reused = [run for run in self._students.values() if run.state == "done"]
        teachers = {run.spec.id: run for run in self.teachers()}
        found = [
            f"the teacher, run {run}, is damaged ({damage}), and is trained again. Finished students stay."
            for run, damage in self._damaged_teachers.items()
        ]
        for runs, remedy in ((reused, "force=stale"), (teachers.values(), "teacher.force=true")):
            if stale := [run for run in runs if run.state == "done" and run.changed_terms()]:
                terms = ", ".join(sorted({name for run in stale for name in run.changed_terms()}))
                terms = terms if "." in terms else f"the terms {terms}"  # a plugin goes by its config key
                found.append(
                    f"the source of {terms} has changed since {_some(stale)} finished. "
                    f"The stored results are reused. To train again, add {remedy}."
                )
            by_fault: dict[str, list[PlannedRun]] = {}
            for run in (run for run in runs if run.state == "done"):
                for fault in run.past_faults():
                    by_fault.setdefault(fault, []).append(run)
            found += [
                f"{_some(faulty)} came from a release in which {fault}. The stored results are reused. "
                f"To train again, add {remedy}."
                for fault, faulty in by_fault.items()
            ]
        with_intact_teacher = (run for run in reused if run.teacher_id not in self._damaged_teachers)
        if orphans := [
            run for run in with_intact_teacher if _outlived(run, teachers.get(run.teacher_id or ""))
        ]:
            found.append(
                f"{_some(orphans)} learnt from an earlier training of the teacher. "
                "The stored results are reused. To train again, add force=true."
            )
        wanted = (run for run in reused if run.spec.context.keep == "all")
        if bare := [run for run in wanted if not run.spec.folder.model.exists()]:
            found.append(f"the weights of {_some(bare)} were not kept. To train again, add force=true.")
        return found

    def _can_teach(self, teacher: PlannedRun) -> bool:
        """Whether the teacher's stored model is there and whole.

        Only a teacher that a student awaits is read, so a finished sweep's relaunch hashes no model.
        """
        spec, folder = teacher.spec, self.store.run(teacher.spec.id).model
        if teacher.result is None or not weight_files(folder):
            return False
        if not self.is_provisional and (damage := find_damage(folder, teacher.result, spec.model.source)):
            self._damaged_teachers[spec.id] = damage
        return spec.id not in self._damaged_teachers

    def _look_up(self, spec: RunSpec, settings: dict[str, Any]) -> PlannedRun:
        folder = self.store.run(spec.id)
        result = folder.result()
        state: State = "new"
        if result is not None:
            state = "done"
        elif (folder.path / "failure.json").exists():
            state = "retry"
        elif (record := spec.rungs()) and record.is_paused:
            state = "paused"
        elif any(folder.checkpoints.glob("step-*")):
            state = "resume"
        return PlannedRun(spec, settings, state, result)


def _outlived(student: PlannedRun, teacher: PlannedRun | None) -> bool:
    """Whether a finished student learnt from another training of its teacher than the one now planned."""
    if teacher is None or student.result is None:
        return False
    if teacher.is_pending or teacher.result is None:
        return teacher.is_pending
    return bool(teacher.result["weights_digest"] != student.result["teacher"]["weights_digest"])


def _some(runs: list[PlannedRun]) -> str:
    ids = ", ".join(run.spec.id for run in runs[:3]) + (", ..." if len(runs) > 3 else "")
    return f"{counted(len(runs), 'run')} ({ids})"
