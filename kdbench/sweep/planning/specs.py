"""Turns one point into the spec of its student's run and, if that needs one, of its teacher's."""

import shlex
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from kdbench.errors import UserError
from kdbench.models.metadata import ModelMetadata
from kdbench.models.transforms.base import plan_transforms
from kdbench.models.transforms.layers import choose_blocks
from kdbench.runs.store import Store
from kdbench.sweep.compose.composer import RawConfig
from kdbench.sweep.compose.config import Config
from kdbench.sweep.compose.points import Point, format_overrides
from kdbench.sweep.planning.checks import (
    PlannedTerms,
    check_length,
    check_same_windows,
    plan_step,
    plan_terms,
    require_weights,
    unsuited_terms,
    unsuited_to_logits,
)
from kdbench.sweep.planning.gradient_shares import with_shares
from kdbench.sweep.planning.inline_terms import InlineTerms
from kdbench.sweep.planning.inputs import InputResolver, PlannedData
from kdbench.sweep.planning.loop_checks import LoopChecks, check_parts, frozen_out
from kdbench.sweep.planning.namesakes import Namesakes
from kdbench.sweep.planning.ready_teachers import plan_ready_teacher, stored_scale
from kdbench.sweep.planning.run_models import (
    RunModel,
    RunModels,
    leaked_holdouts,
    plan_run_teachers,
    with_origins_settled,
)
from kdbench.sweep.planning.students import plan_student
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.terms.catalog import BUILT_IN, TermSpec
from kdbench.training.head_units import check_offset
from kdbench.training.score_scale import ScoreScale, rounding_warning, scale_of
from kdbench.training.settings import Cluster, Hardware, Slots
from kdbench.training.spec import ModelSpec, RunContext, RunSpec, TeacherSpec
from kdbench.training.steps.catalog import build_step

_FINE_TUNING = {"task": TermSpec(target=BUILT_IN["task"], weight=1, options={})}
_SHARED_WITH_TEACHER = ("task", "teacher", "max_train", "max_eval", "data_dir", "output_dir", "hardware")
# A stored command should find its run, not redo it.
_NOT_REPEATED = ("force", "teacher.force", "dry_run", "budget")


@dataclass(frozen=True)
class RunSpecBuilder:
    """Builds the run specs of points, and checks each against its models and its data."""

    inputs: InputResolver
    program: tuple[str, ...]  # a command up to its overrides
    import_paths: tuple[str, ...]
    _terms: PlannedTerms = field(default_factory=dict)
    _loops: LoopChecks = field(default_factory=LoopChecks)
    _scales: dict[str, ScoreScale | None] = field(default_factory=dict)  # by the data's digest

    def build(self, point: Point, config: Config, resolved: RawConfig) -> tuple[RunSpec, RunSpec | None]:
        """Returns the student's run, and the run that fine-tunes its teacher, if there is one."""
        point, config, resolved = self._inline_terms.stored(point, config, resolved)
        taught_by = self.run_models.teachers(config)
        config = with_origins_settled(config, taught_by)
        data = self.inputs.data(config)
        task, unlabeled = data.spec.task, self.inputs.unlabeled(config, data)
        starts = [self.run_models.find(config.student.run, "student.run")] if config.student.run else []
        for key, models in (("student.run", starts), ("teacher.run", taught_by)):
            self.inputs.remarks.warnings.extend(leaked_holdouts(key, models, task))
        terms, built = plan_terms(config, point, task.kind, self._terms)
        needs = {name: term.needs for name, term in built.items()}
        step_spec = plan_step(config, point)
        step = build_step(step_spec)
        training = self._loops.planned(config, point, task)
        context = self._context(point, config, resolved)
        teacher, teacher_run, teacher_metadata = None, None, None
        lacks_labels = unlabeled or not task.has_labels("train")
        is_taught = lacks_labels or step.needs_teacher or any(need.teacher for need in needs.values())
        if config.teacher.from_table or len(taught_by) > 1:
            for name, note in unsuited_to_logits(config, needs, step.needs_teacher).items():
                self.inputs.remarks.notes.append(note)
                del terms[name], needs[name], built[name]
        if not config.teacher.from_table and (is_taught or config.student_is_cut_from_teacher):
            teacher, teacher_run, teacher_metadata = self._teacher(point, config, context, data, taught_by)
        if teacher and teacher.sigmoid and step.trains_teacher:
            raise UserError(
                f"method={config.method.name} trains the teacher too, which needs a head without a sigmoid. "
                "Set teacher.finetune=true, or choose another method."
            )
        if config.student.run and step.starts_from_teacher:
            raise UserError(
                f"method={config.method.name} starts from the teacher's blocks, and not from student.run. "
                "Leave that out, or choose another method."
            )
        model, metadata = self._student(config, teacher_metadata)
        unsuited = [key for key in ("freeze", "gradient_checkpointing") if getattr(config.train, key)]
        if (step_spec and unsuited) or (step.starts_from_teacher and model.cut):
            what = f"train.{unsuited[0]}" if unsuited else "a student that is narrowed or refitted"
            raise UserError(f"method={config.method.name} cannot work with {what}. Choose another method.")
        head = kind_of(task).head
        student = plan_transforms(metadata, model.transforms(head)) if metadata else None
        if student:
            check_parts(config, student)
        if student and head.per_token:
            student.require_head(head, "student.checkpoint")
            check_same_windows(student, teacher_metadata or student)
        if student and (teacher_metadata or not teacher):  # else a dry run lacks a model, and says so
            for name, note in unsuited_terms(
                built, config.method.optional, student, teacher_metadata
            ).items():
                self.inputs.remarks.notes.append(note)
                del terms[name], needs[name]
            require_weights(terms, config.method.phases)
            if teacher_metadata:
                step.check(student, teacher_metadata, needs, [name for name in terms if terms[name].weight])
            if teacher_metadata and step.starts_from_teacher:  # the chosen student says only which blocks
                blocks = choose_blocks(teacher_metadata, model.blocks or student.shape.layers)
                model = model.model_copy(update={"source": None, "blocks": blocks})
        self.inputs.remarks.warnings.extend(frozen_out(config, terms, built))
        student_run = RunSpec(
            role="student",
            method=config.method.name,
            terms=with_shares(config, terms, needs),
            step=step_spec,
            phases=config.method.phases,
            training=training,
            padding=config.padding if any(need.layers for need in needs.values()) else "mask",
            data=data.spec,
            data_digest=data.digest,
            unlabeled=unlabeled,
            augmentation=self.inputs.augmentation(config, task),
            score_scale=self._score_scale(data, metadata, "student.checkpoint", teacher),
            model=model,
            teacher=teacher,
            has_table_teacher=config.teacher.from_table and bool(is_taught),
            context=context,
        )
        return self._namesakes.told_apart(student_run), teacher_run

    @cached_property
    def _namesakes(self) -> Namesakes:
        return Namesakes(Store(self.inputs.cache_dir.parent))

    @cached_property
    def _inline_terms(self) -> InlineTerms:
        return InlineTerms(Store(self.inputs.cache_dir.parent))

    @cached_property
    def run_models(self) -> RunModels:
        return RunModels(Store(self.inputs.cache_dir.parent))

    def _score_scale(
        self, data: PlannedData, trained: ModelMetadata | None, key: str, teacher: TeacherSpec | None = None
    ) -> ScoreScale | None:
        """Returns the scale of a regression task's labels, or None.

        It is the same for a teacher and its students, since it follows from the labelled training rows.
        Without any, it follows from a table teacher's scores, or is the one that a model was trained in.
        """
        if data.rows is None or not data.rows.kind.has_numeric_labels:
            return None
        has_labels = data.spec.task.has_labels("train")
        if teacher and not has_labels:
            return stored_scale(teacher.source)
        if data.digest not in self._scales:
            scores = data.rows.train.labels if has_labels else data.rows.train.teacher_logits[:, 0]
            self._scales[data.digest] = scale_of(scores)
            self.inputs.remarks.warnings.extend(filter(None, [rounding_warning(scores)]))
        if (scale := self._scales[data.digest]) and trained:
            check_offset(trained, scale, key)
        return scale

    def _teacher(
        self, point: Point, config: Config, context: RunContext, data: PlannedData, taught_by: list[RunModel]
    ) -> tuple[TeacherSpec, RunSpec | None, ModelMetadata | None]:
        if taught_by:
            spec = plan_run_teachers(taught_by, data.spec.task, config.max_length, data.has_known_labels)
            return spec, None, taught_by[0].metadata
        teacher = config.teacher
        source, metadata = self.inputs.teacher_model(teacher)
        if metadata:
            check_length(metadata, config.max_length, "max_length")
            metadata.require_head(kind_of(data.spec.task).head, "teacher.checkpoint")
        if not teacher.finetune:
            if metadata is None or not data.has_known_labels:
                return TeacherSpec(source=source), None, metadata
            ready = plan_ready_teacher(metadata, data, teacher.labels, self.inputs.remarks.notes)
            return ready, None, metadata
        if metadata:
            check_length(metadata, teacher.max_length, "teacher.max_length")
            check_parts(config, metadata, "teacher.")
        teacher_config = {key: context.config[key] for key in _SHARED_WITH_TEACHER}
        label = f"{Path(source.checkpoint).name} on {config.task.name}"
        run = RunSpec(
            role="teacher",
            method="finetune",
            terms=_FINE_TUNING,
            training=self._loops.planned(teacher, point, data.spec.task, "teacher."),
            data=data.spec,
            data_digest=data.digest,
            score_scale=self._score_scale(data, metadata, "teacher.checkpoint"),
            model=ModelSpec(source=source),
            context=context.model_copy(update={"config": teacher_config, "label": label}),
        )
        run = self._namesakes.told_apart(run)
        return TeacherSpec(source=source, run=run.id), run, metadata

    def _student(
        self, config: Config, teacher: ModelMetadata | None
    ) -> tuple[ModelSpec, ModelMetadata | None]:
        student, source, metadata = config.student, None, teacher
        stored = self.run_models.find(student.run, "student.run") if student.run else None
        if stored:
            source, metadata = stored.source, stored.metadata
        elif student.checkpoint and not config.student_is_cut_from_teacher:
            source, metadata = self.inputs.model(student.checkpoint, student.revision, "student.checkpoint")
        if metadata:
            check_length(metadata, config.max_length, "max_length")
        model = plan_student(student, source, metadata)
        return model.model_copy(update={"run": stored.id}) if stored else model, metadata

    def _context(self, point: Point, config: Config, resolved: RawConfig) -> RunContext:
        overrides = point.overrides(left_out=_NOT_REPEATED)
        return RunContext(
            output_dir=Path(config.output_dir),
            command=shlex.join([*self.program, *overrides]),
            config=resolved,
            label=label_of(config.method.name, config.task.name, point.varied),
            import_paths=(*self._inline_terms.import_paths(config), *self.import_paths),
            hardware=config.hardware.part(Hardware),
            slots=config.hardware.part(Slots),
            cluster=config.hardware.part(Cluster),
            keep=config.keep,
            speed=config.speed,
            cache=config.cache,
            checkpoint=config.checkpoint,
            log=config.log,
            wandb=config.wandb,
        )


def label_of(method: str, task: str, settings: dict[str, Any]) -> str:
    """Returns a run's name for display: its case or method, its task, and the other settings that vary."""
    varied = (
        format_overrides({key: value})
        for key, value in settings.items()
        if key not in ("method", "task", "case")
    )
    return " ".join([settings.get("case", method), task, *varied])
