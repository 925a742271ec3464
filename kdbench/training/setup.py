"""Puts a run together: its rows, its teacher and that one's cache, its objective, and then its student."""

from dataclasses import dataclass
from typing import Self

import torch

from kdbench.console import log
from kdbench.models.loading import count_parameters
from kdbench.tasks.scoring import task_loss, training_labels
from kdbench.terms.base import Context
from kdbench.training.backend.devices import use_hardware
from kdbench.training.backend.matmul import reset_matmul_precision, use_onednn_if_faster
from kdbench.training.data.dataset import TrainingData, load_training_data
from kdbench.training.data.sampler import StepSampler
from kdbench.training.head_units import start_in_standard_units
from kdbench.training.objective import Objective
from kdbench.training.spec import RunSpec
from kdbench.training.steps.base import Step, StepContext
from kdbench.training.steps.catalog import build_step
from kdbench.training.student import Student, Teacher, load_student, load_teacher, student_metadata
from kdbench.training.teachers.cache.layout import NotCacheableError
from kdbench.training.teachers.cache.source import CachedTeacher

_DISK_PER_PARAMETER = 40  # bytes: three checkpoints with Adam's moments, and the model


@dataclass
class Setup:
    """All that runs can share is made on construction. Leaving it frees the cache for others."""

    spec: RunSpec
    device: torch.device
    data: TrainingData
    teacher: Teacher | None
    objective: Objective
    cached: CachedTeacher | None = None
    cache_note: str | None = None

    @classmethod
    def from_spec(cls, spec: RunSpec) -> Self:
        device = use_hardware(spec.context.hardware)
        try:
            return cls._on(device, spec)
        except BaseException:
            reset_matmul_precision(device, spec.context.hardware)
            raise

    @classmethod
    def _on(cls, device: torch.device, spec: RunSpec) -> Self:
        data = load_training_data(spec, device)
        teacher = load_teacher(spec, spec.teacher, data, device) if spec.teacher else None
        shape = student_metadata(spec, teacher).shape(spec.model.blocks)
        if teacher is None:  # else its width has decided
            use_onednn_if_faster(device, spec.context.hardware, spec.context.speed, shape.width)
        lengths = teacher.live.inputs.lengths if teacher and spec.padding == "mask" else None
        context = Context(
            student=shape,
            teacher=teacher.shape if teacher else None,
            task_kind=data.task.kind,
            task_loss=task_loss,
            max_length=spec.training.max_length,
            typical_length=spec.training.max_length
            if lengths is None
            else float(lengths @ lengths / lengths.sum()),
        )
        objective = Objective(spec.terms, context, teacher.live if teacher else None, spec.training.seed)
        setup = cls(spec, device, data, teacher, objective.to(device))
        if teacher:
            setup._open_cache(teacher)
        return setup

    def load_student(self) -> Student:
        student = load_student(self.spec, self.teacher, self.data, self.device)
        if scale := self.spec.score_scale:
            scores = self.data.train.labels[: self.data.row_counts["train"]]
            is_teachers = self.spec.model.source is None
            start_in_standard_units(student.network, student.splits["train"], scores, scale, is_teachers)
        return student

    def attach(self, student: Student) -> tuple[Step, StepSampler]:
        spec, teacher, step = self.spec, self.teacher, build_step(self.spec.step)
        teachers_logits = teacher.unlabeled_logits if teacher else None
        labels = training_labels(self.data.task, self.data.train, student.splits["train"], teachers_logits)
        raw_labels = None
        if scale := spec.score_scale:
            labels, raw_labels = torch.from_numpy(scale.standard(labels.numpy())), labels
        live, is_plain = teacher.live if teacher else None, spec.step is None
        # The other steps copy the student, swap its blocks or differentiate through its update.
        if is_plain and spec.context.speed.compile:
            student.network.compile_blocks()
        packs = spec.context.speed.pack and spec.padding == "mask"
        if spec.context.speed.attention == "varlen" and not (packs and student.network.runs_varlen(True)):
            log.warning(
                "the student trains with masked attention. speed.attention=varlen needs a packed encoder "
                "and, on a GPU, flash attention: hardware.precision=bf16 or fp16, on Ampere or later."
            )
        # On a GPU the whole table costs little, and sparse gradients would make the host wait.
        is_sparse = is_plain and self.device.type == "cpu" and student.network.autocast != torch.float16
        vocabulary = student.vocabulary if is_sparse and student.network.family else None
        step.attach(
            StepContext(student.runner, live, self.objective, spec.training, labels, self.cached, vocabulary)
        )
        return step, StepSampler(
            step.training_rows(), labels, spec.training, spec.phases, self.device, raw_labels
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        reset_matmul_precision(self.device, self.spec.context.hardware)  # a report may time models next
        if self.cached:
            self.cached.close()

    def _open_cache(self, teacher: Teacher) -> None:
        spec, terms = self.spec, [term for term in self.objective.terms if term.needs.teacher]
        if not terms:
            teacher.live.unload()
            return
        cached = CachedTeacher(
            teacher.live,
            teacher.shape,
            outputs=None if teacher.marks_spans else len(teacher.outputs),
            device=self.device,
            budget=spec.context.cache.budget_gb * 1e9,
            reserve=_DISK_PER_PARAMETER
            * count_parameters(student_metadata(spec, teacher), teacher.marks_spans),
            about={
                "teacher": (spec.teacher and spec.teacher.run) or teacher.origin.checkpoint,
                "task": spec.data.task.name,
            },
        )
        try:
            if cause := why_live(spec, len(teacher.live.inputs)):
                raise NotCacheableError(cause)
            self.cache_note, self.cached = cached.open(terms), cached
            teacher.live.unload()
        except NotCacheableError as cause:
            cached.close()
            self.cache_note = f"the teacher runs live: {cause}"


def why_live(spec: RunSpec, rows: int) -> str | None:
    """It depends on the run alone, so that the run's rounding is the same in every sweep."""
    if not spec.context.cache.enabled:
        return "cache.enabled=false"
    if build_step(spec.step).trains_teacher:
        return "it learns too"
    if spec.context.cache.enabled == "auto" and spec.training.total_steps(
        rows
    ) < spec.training.steps_per_epoch(rows):
        return "the run is shorter than one pass over its rows"
    return None
