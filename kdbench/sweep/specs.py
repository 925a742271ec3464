"""Turns one point into the spec of its student's run and, if that needs one, of its teacher's."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdbench.errors import UserError
from kdbench.models.blueprint import Blueprint, Candidate
from kdbench.models.heads import output_order
from kdbench.sweep.axes import spell
from kdbench.sweep.checks import check_length, check_pairing, plan_step, plan_terms
from kdbench.sweep.config import Config, training_of
from kdbench.sweep.grid import Point
from kdbench.sweep.inputs import Inputs
from kdbench.sweep.library import Tree
from kdbench.terms.catalog import BUILT_IN, TermSpec
from kdbench.training.spec import ModelSpec, RunContext, RunSpec, TeacherSpec
from kdbench.training.steps.catalog import build_step

_FINE_TUNING = {"task": TermSpec(target=BUILT_IN["task"], weight=1, options={})}
_SHARED_WITH_TEACHER = ("task", "teacher", "max_train", "max_eval", "data_dir", "output_dir", "hardware")
_NOT_REPEATED = ("force", "teacher.force", "dry_run")  # a run's stored command should find it, not redo it


@dataclass(frozen=True)
class SpecMaker:
    inputs: Inputs
    program: tuple[str, ...]  # a command up to its overrides
    import_paths: tuple[str, ...]

    def make(self, point: Point, config: Config, resolved: Tree) -> tuple[RunSpec, RunSpec | None]:
        terms, built = plan_terms(config, point)
        needs = {name: term.needs for name, term in built.items()}
        step_spec = plan_step(config, point)
        step = build_step(step_spec)
        context = self._context(point, config, resolved)
        data_digest = self.inputs.data(config.data)[0]
        teacher, teacher_run, teacher_blueprint = None, None, None
        if config.student.from_teacher or step.needs_teacher or any(need.teacher for need in needs.values()):
            teacher, teacher_run, teacher_blueprint = self._teacher(config, context, data_digest)
        model, blueprint = self._student(config, teacher_blueprint)
        if blueprint and (teacher_blueprint or not teacher):
            ours = Candidate(blueprint, blueprint.shape(model.blocks))
            theirs = Candidate(teacher_blueprint, teacher_blueprint.shape()) if teacher_blueprint else None
            for name, term in built.items():
                check_pairing(name, term, ours, theirs)
            if theirs:
                step.check(ours, theirs, needs, [name for name in terms if terms[name].weight])
            if theirs and step.starts_from_teacher:  # the chosen student says only which blocks
                blocks = theirs.blueprint.choose_blocks(model.blocks or ours.shape.layers)
                model = ModelSpec(source=None, blocks=blocks, first_token=model.first_token)
        student_run = RunSpec(
            role="student",
            method=config.method.name,
            terms=terms,
            step=step_spec,
            phases=config.method.phases,
            training=training_of(config),
            padding=config.padding if any(need.layers for need in needs.values()) else "mask",
            data=config.data,
            data_digest=data_digest,
            model=model,
            teacher=teacher,
            context=context,
        )
        return student_run, teacher_run

    def _teacher(
        self, config: Config, context: RunContext, data_digest: str
    ) -> tuple[TeacherSpec, RunSpec | None, Blueprint | None]:
        teacher = config.teacher
        if teacher.checkpoint is None:
            raise UserError("teacher.checkpoint is not set. Give the hub id or the folder of the teacher.")
        source, blueprint = self.inputs.model(teacher.checkpoint, teacher.revision, "teacher.checkpoint")
        if blueprint:
            check_length(blueprint, config.max_length, "max_length")
        if not teacher.finetune:
            outputs = output_order(blueprint, config.task.labels, teacher.labels) if blueprint else None
            return TeacherSpec(source=source, outputs=outputs), None, blueprint
        if blueprint:
            check_length(blueprint, teacher.max_length, "teacher.max_length")
        own_config = {key: context.config[key] for key in _SHARED_WITH_TEACHER}
        label = f"{Path(teacher.checkpoint).name} on {config.task.name}"
        run = RunSpec(
            role="teacher",
            method="finetune",
            terms=_FINE_TUNING,
            training=training_of(teacher),
            data=config.data,
            data_digest=data_digest,
            model=ModelSpec(source=source),
            context=context.model_copy(update={"config": own_config, "label": label}),
        )
        return TeacherSpec(source=source, run=run.id), run, blueprint

    def _student(self, config: Config, teacher: Blueprint | None) -> tuple[ModelSpec, Blueprint | None]:
        student, source, blueprint = config.student, None, teacher
        if student.checkpoint:
            source, blueprint = self.inputs.model(student.checkpoint, student.revision, "student.checkpoint")
        if blueprint is None:  # a dry run without the model need only tell the choices apart
            layers = student.layers
            blocks = (
                tuple(range(1, layers + 1)) if isinstance(layers, int) else () if layers == "half" else layers
            )
            return ModelSpec(source=source, blocks=blocks, first_token=student.first_token), None
        check_length(blueprint, config.max_length, "max_length")
        blocks = blueprint.choose_blocks(student.layers)
        if student.first_token == "mean":
            blueprint.require_family("student.first_token=mean", "Set student.first_token=own.")
        return ModelSpec(source=source, blocks=blocks, first_token=student.first_token), blueprint

    def _context(self, point: Point, config: Config, resolved: Tree) -> RunContext:
        overrides = [axis.override(value) for axis, value in point.choices if axis.key not in _NOT_REPEATED]
        return RunContext(
            output_dir=Path(config.output_dir),
            command=shlex.join([*self.program, *overrides]),
            config=resolved,
            label=label_of(config.method.name, config.task.name, point.varied),
            import_paths=self.import_paths,
            hardware=config.hardware,
            speed=config.speed,
            checkpoint=config.checkpoint,
            log=config.log,
            wandb=config.wandb,
        )


def label_of(method: str, task: str, settings: dict[str, Any]) -> str:
    varied = (f"{key}={spell(value)}" for key, value in settings.items() if key not in ("method", "task"))
    return " ".join([method, task, *varied])
