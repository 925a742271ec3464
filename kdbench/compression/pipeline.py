"""The steps of a compression, after the checks that need no torch: check, choose, train, export, measure."""

import shlex
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from kdbench.assessment.classifiers import Classifier, open_classifier
from kdbench.assessment.examples import Examples, Rows, match_labels
from kdbench.assessment.names import NamedModel
from kdbench.compression.choosing import Choice, Chooser
from kdbench.compression.outcome import Outcome, measure
from kdbench.compression.shapes import SPEEDUPS
from kdbench.compression.targets import Targets
from kdbench.console import log
from kdbench.errors import UserError
from kdbench.escaping import override_word
from kdbench.models.families import FAMILIES, family_of
from kdbench.models.heads import own_classes
from kdbench.runs.store import Store, dev_score
from kdbench.shipping.export import export
from kdbench.shipping.export_folder import check_free
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.onnx_models import require_onnx
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.launch.app import run_sweep
from kdbench.sweep.launch.preflight import prepare_launch
from kdbench.sweep.planning.model_checks import check_models
from kdbench.sweep.planning.plan import Plan, plan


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
    started: float  # on the monotonic clock

    def run(self) -> tuple[Outcome, list[str]] | None:
        """Returns what was measured and the export's flaws, or None if the training failed."""
        teacher, examples = self._checked_teacher()
        chooser = self._chooser(teacher)
        choice = chooser.stored()
        if choice:
            log.info("\nThe shape and the length of training are those that an earlier launch chose.")
        else:
            check_free(self.folder, "")  # an export there is of another choice
            choice = chooser.choose(self.targets.speedup)
        while (run := self._train(teacher, choice)) and (slower := self._slower(run, choice, chooser)):
            log.info(
                f"\nIt loses {1 - dev_score(run.result):.4f}, over --max-loss, so a larger student follows."
            )
            choice = chooser.choose(slower)
        if run is None:
            return None
        log.info(f"\nWriting {self.folder}, and measuring it")
        forms, flaws = export(run, self.folder, self.onnx, self.targets.int8)
        outcome = measure(run, self.folder, forms, teacher, examples)
        outcome.add_to(self.folder)
        return outcome, flaws

    def _checked_teacher(self) -> tuple[Classifier, Examples | None]:
        teacher = open_classifier(self.teacher)
        config = teacher.metadata.config
        if family_of(config) is None:
            raise self.teacher.refusal(
                f"is a {config.model_type} model, which cannot be cut. Name one of {', '.join(FAMILIES)}. "
                "Or distil it into another checkpoint, with kdbench run teacher=ready "
                "student.checkpoint=NAME."
            )
        if classes := self.labels or (teacher.gives_sigmoid and own_classes(config)):
            teacher = teacher.renamed(classes)
        if self.onnx or self.targets.int8:
            require_onnx()
        examples = match_labels(self.dev, teacher.classes) if self.dev else None
        for warning in examples.remarks.warnings if examples else ():
            log.warning(warning)
        return teacher, examples

    def _chooser(self, teacher: Classifier) -> Chooser:
        """Plans and checks the run without a choice, so that all that can be refused is refused now."""
        planned = self._plan(teacher, ())
        self._plan(teacher, self._trimming)
        prepare_launch(planned)
        check_models(planned)
        spec = planned.students[0].spec
        if self.dev and len(self.dev.texts[0]) != len(spec.data.task.text_columns):
            raise UserError(
                "--dev and TEXTS differ in their texts a row. Name the columns with --text and --text-pair."
            )
        keys = set(map(_key, self.users_overrides))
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
        return list({_key(word): word for word in (*own, *self.users_overrides, *chosen)}.values())

    def _plan(self, teacher: Classifier, chosen: tuple[str, ...]) -> Plan:
        planned = plan(self._words(teacher, chosen))
        if len(planned.runs) != 1 or planned.dry_run:
            raise UserError(
                "compress trains one student. For a sweep or a dry run, use kdbench run method=compress."
            )
        return planned

    def _train(self, teacher: Classifier, choice: Choice) -> FinishedRun | None:
        """Trains with the whole vocabulary first, so that another --vocabulary trains nothing again."""
        final = self._plan(teacher, (*choice.overrides, *self._trimming)).students[0].spec
        check_free(self.folder, final.id)
        for chosen in dict.fromkeys([choice.overrides, (*choice.overrides, *self._trimming)]):
            words = self._words(teacher, chosen)
            log.info(f"\n{shlex.join(['kdbench', 'run', *words])}\n")
            result = run_sweep(words, ConfigComposer.open(), multirun=False)
            if result is None or result.failures:
                return None
        return FinishedRun(*Store(final.context.output_dir).find(final.id), torch.device("cpu"))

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


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+")
