"""The steps of a compression, after the checks that need no torch: check, choose, train, export, measure."""

import shlex
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from kdbench.assessment.classifiers import Classifier, open_classifier
from kdbench.assessment.examples import match_labels
from kdbench.assessment.names import NamedModel
from kdbench.compression.choosing import Choice, Chooser
from kdbench.compression.outcome import Outcome, measure
from kdbench.compression.shapes import SPEEDUPS
from kdbench.compression.targets import Targets
from kdbench.console import each_warning_once, log
from kdbench.errors import FINE_TUNE_IT, UserError
from kdbench.escaping import key_of, override_word
from kdbench.models.families import FAMILIES, family_of, unknown_kind
from kdbench.models.heads import own_classes
from kdbench.runs.store import dev_score
from kdbench.shipping.export import export
from kdbench.shipping.export_folder import check_free
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.onnx_models import require_onnx
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.launch.app import run_sweep
from kdbench.sweep.launch.preflight import prepare_launch
from kdbench.sweep.planning.model_checks import check_models
from kdbench.sweep.planning.plan import Plan, plan
from kdbench.tasks.kinds.answers.base import Examples, Rows
from kdbench.tasks.split import Split, shared_rows
from kdbench.tasks.table.config import DecimalMark
from kdbench.training.backend.devices import use_hardware

_FLAGS = {
    FINE_TUNE_IT: "Name a fine-tuned model.",
    "teacher.checkpoint:": "TEACHER:",
    "student.vocabulary=": "--vocabulary ",
    "student.vocabulary": "--vocabulary",
}


@dataclass(frozen=True)
class Compression:
    """One use of `kdbench compress`."""

    teacher: NamedModel
    overrides: list[str]  # that name the texts and the store
    users_overrides: list[str]  # they win over its defaults
    targets: Targets
    folder: Path
    onnx: bool
    labels: tuple[str, ...] | None
    dev: Rows | None
    decimal: DecimalMark | None  # of its scores
    started: float  # on the monotonic clock

    @each_warning_once()  # it checks the run before choosing, and each launch checks it again
    def run(self) -> tuple[Outcome, list[str]] | None:
        """Returns what was measured and the export's flaws, or None if the training failed."""
        try:
            teacher, examples = self._checked_teacher()
            chooser = self._chooser(teacher)
        except UserError as error:
            raise UserError(_in_flags(str(error))) from error
        device = use_hardware(chooser.spec.context.hardware)  # also where nothing is left to choose or train
        if choice := None if "force=true" in self.users_overrides else chooser.stored():
            log.info(
                "\nThe shape and the length of training are an earlier launch's. force=true chooses again."
            )
        else:
            check_free(self.folder, "")  # an export there is of another choice
            choice = chooser.choose(self.targets.speedup)
        # With the whole vocabulary first, so that another --vocabulary trains nothing again.
        while (run := self._train(teacher, choice)) and (slower := self._slower(run, choice, chooser)):
            log.info(
                f"\nIt loses {1 - dev_score(run.result):.4f}, over --max-loss, so a larger student follows."
            )
            choice = chooser.choose(slower)
        if run and self._trimming:
            run = self._train(teacher, choice, self._trimming)
        if run is None:
            return None
        log.info(f"\nWriting {self.folder}, and measuring it")
        forms, flaws = export(run, self.folder, self.onnx, self.targets.int8)
        outcome = measure(run, self.folder, forms, teacher, examples, device)
        outcome.add_to(self.folder)
        return outcome, flaws

    def _checked_teacher(self) -> tuple[Classifier, Examples | None]:
        teacher = open_classifier(self.teacher)
        config = teacher.metadata.config
        if (family := family_of(config)) is None:
            raise self.teacher.refusal(
                f"is {unknown_kind(config)}, which cannot be cut. Name one of {', '.join(FAMILIES)}. "
                "Or distil it into another checkpoint, with kdbench run teacher=ready "
                "student.checkpoint=NAME."
            )
        if not family.narrows:
            log.info(
                f"The student will have fewer layers, and the teacher's width: {family.why_not_narrowed}."
            )
        is_score = "task.kind=regression" in self.users_overrides
        if classes := self.labels or (teacher.gives_sigmoid and not is_score and own_classes(config)):
            teacher = teacher.renamed(classes)
        if self.onnx or self.targets.int8:
            require_onnx()
        if self.dev is None:
            return teacher, None
        examples = match_labels(self.dev, teacher.classes, self.decimal)
        log.info("\n".join(examples.remarks.notes))
        for warning in examples.remarks.warnings:
            log.warning(warning)
        return teacher, examples

    def _chooser(self, teacher: Classifier) -> Chooser:
        """Plans and checks the run without a choice, so that all that can be refused is refused now."""
        planned = self._plan(teacher, ())
        self._plan(teacher, self._trimming)
        prepare_launch(planned)
        check_models(planned)
        spec = planned.students[0].spec
        if self.dev:
            train = planned.planner.builder.inputs.rows_by_digest[spec.data_digest].train
            dev = Split(pa.table({"texts": self.dev.texts}), np.array(self.dev.numbers))
            if shared := shared_rows(train, dev):
                log.warning(
                    f"TEXTS has {shared:,} of the {len(dev):,} texts of --dev, so the student's score may be "
                    "too high."
                )
        keys = set(map(key_of, self.users_overrides))
        if (length := keys & {"epochs", "max_train", "train.max_steps"}) and self.targets.minutes:
            raise UserError(f"--minutes and {min(length)} both say how long to train. Give one of them.")
        deadline = self.started + 60 * self.targets.minutes if self.targets.minutes else None
        return Chooser(spec, self.targets, bool(length), deadline, len(self.dev.texts) if self.dev else 0)

    @property
    def _trimming(self) -> tuple[str, ...]:
        return (f"student.vocabulary={self.targets.vocabulary}",) if self.targets.vocabulary else ()

    def _words(self, teacher: Classifier, chosen: tuple[str, ...]) -> list[str]:
        settings = {"teacher.checkpoint": self.teacher.source.checkpoint, "max_length": teacher.max_length}
        settings |= {"teacher.labels": self.labels} if self.labels else {}
        own = [
            "method=compress",
            "teacher=ready",
            "student=narrow",
            "wandb.mode=disabled",
            "log.score_every=2",
        ]
        own += [*(override_word(key, value) for key, value in settings.items()), *self.overrides]
        return list({key_of(word): word for word in (*own, *self.users_overrides, *chosen)}.values())

    def _plan(self, teacher: Classifier, chosen: tuple[str, ...]) -> Plan:
        planned = plan(self._words(teacher, chosen))
        if len(planned.runs) != 1 or planned.dry_run:
            raise UserError(
                "compress trains one student. For a sweep or a dry run, use kdbench run method=compress."
            )
        return planned

    def _train(
        self, teacher: Classifier, choice: Choice, trimming: tuple[str, ...] = ()
    ) -> FinishedRun | None:
        """Launches the run, unless `folder` could not take the end result. Returns None if it fails."""
        check_free(self.folder, self._plan(teacher, (*choice.overrides, *self._trimming)).students[0].spec.id)
        words = self._words(teacher, (*choice.overrides, *trimming))
        log.info(f"\n{shlex.join(['kdbench', 'run', *words])}\n")
        result = run_sweep(words, ConfigComposer.open(), multirun=False)
        if result is None or result.failures:
            return None
        return FinishedRun(*result.store.find(*result.manifest.final_runs), torch.device("cpu"))

    def _slower(self, run: FinishedRun, choice: Choice, chooser: Chooser) -> float | None:
        """Returns the speed-up to try next, if the loss alone decides and is too high, and time is left."""
        max_loss, deadline = self.targets.max_loss, chooser.deadline
        if self.targets.fixes_shape or not max_loss or 1 - dev_score(run.result) <= max_loss + 1e-9:
            return None
        if self.folder.exists() and any(self.folder.iterdir()):  # an earlier launch has ended with this one
            return None
        if deadline and deadline - time.monotonic() < time.monotonic() - self.started:
            return None
        return max((speedup for speedup in SPEEDUPS if speedup < (choice.speedup or 0)), default=None)


def _in_flags(message: str) -> str:
    """Returns a refusal of the run's in the words of this command."""
    for said, meant in _FLAGS.items():
        message = message.replace(said, meant)
    return message
