"""Puts a run together: its rows, its teacher, its objective, and then its student and its step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch._functorch.config

from kdbench.console import log
from kdbench.models.heads import start_new_head
from kdbench.models.loading import count_parameters
from kdbench.models.recomputation import recompute_blocks
from kdbench.models.transforms.base import plan_transforms
from kdbench.terms.base import Context
from kdbench.training.backend.devices import use_hardware
from kdbench.training.backend.matmul import reset_matmul_precision, use_onednn_if_faster
from kdbench.training.cutting import Cut, Cutter
from kdbench.training.data.dataset import TrainingData, load_training_data
from kdbench.training.data.sampler import StepSampler
from kdbench.training.distributed.group import ALONE, Group
from kdbench.training.loop.step import Step, StepContext
from kdbench.training.objective import Objective
from kdbench.training.spec import RunSpec
from kdbench.training.steps.catalog import build_step
from kdbench.training.student import Student, as_model, checkpoint_metadata, load_student
from kdbench.training.teachers.base import TeacherSource
from kdbench.training.teachers.ensemble import EnsembleTeacher
from kdbench.training.teachers.model import load_model_teacher
from kdbench.training.teachers.table import TableTeacher


@dataclass
class Setup:
    """The parts of a run that other runs can share. Leaving it as a context frees the teacher's cache."""

    spec: RunSpec
    device: torch.device
    data: TrainingData
    teacher: TeacherSource | None
    objective: Objective
    task_loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # with the class weights
    cut: Cut | None = None  # the student's start, where it is cut by measurement
    cache_note: str | None = None  # whether the teacher's summaries are cached, or why not

    @classmethod
    def from_spec(cls, spec: RunSpec, group: Group = ALONE) -> Self:
        """Sets up the device, the rows, the teacher with its cache, and the objective."""
        device = use_hardware(group.place(spec.context.hardware))
        try:
            return cls._on(device, spec, group)
        except BaseException:
            reset_matmul_precision(device, spec.context.hardware)
            raise

    @classmethod
    def _on(cls, device: torch.device, spec: RunSpec, group: Group) -> Self:
        data = load_training_data(spec, device)
        teacher, kind = _load_teacher(spec, data, device, group), data.kind
        checkpoint = checkpoint_metadata(spec, teacher)
        shape = plan_transforms(checkpoint, spec.model.transforms(kind.head)).shape
        cut = _cut(spec, teacher, group)
        if spec.model.source is None:
            shape = replace(shape, origins=cut.layers if cut else spec.model.blocks)
        if teacher:
            data = data.labelled_by(teacher.predictions)
        if spec.teacher is None:  # else its width has decided
            use_onednn_if_faster(device, spec.context.hardware, spec.context.speed, shape.width)
        max_length, lengths = spec.training.max_length, teacher.lengths if teacher else None
        context = Context(
            student=shape,
            teacher=teacher.shape if teacher else None,
            task_kind=data.task.kind,
            task_loss=kind.training_loss(data.train, device),
            max_length=max_length,
            typical_length=(
                max_length
                if lengths is None or spec.padded_length
                else float(lengths @ lengths / lengths.sum())
            ),
            soft_loss=kind.soft_loss,
            basis=cut.basis if cut and len(cut.basis) > shape.width else None,
            tokenizer=checkpoint.tokenizer,
        )
        objective = Objective(spec.terms, context, teacher, spec.training.seed, group).to(device)
        group.copy_from_first(objective)  # a term may have drawn from a generator that is not seeded
        setup = cls(spec, device, data, teacher, objective, context.task_loss, cut)
        if teacher:
            terms = [term for term in objective.terms if term.needs.teacher]
            setup.cache_note = teacher.open(terms, count_parameters(checkpoint, kind.head))
        return setup

    @property
    def group(self) -> Group:
        return self.objective.group

    def load_student(self) -> Student:
        student = load_student(self.spec, self.teacher, self.data, self.device, self.cut)
        if self.spec.model.source and (bias := self.data.kind.starting_bias(self.data.train)) is not None:
            start_new_head(student.network.model, torch.from_numpy(bias))
        self.group.copy_from_first(student.network)
        return student

    def attach(self, student: Student) -> tuple[Step, StepSampler]:
        """Returns the step that updates this student, and the sampler of its batches."""
        spec, teacher, step = self.spec, self.teacher, build_step(self.spec.step)
        step.check_devices(spec.method, self.group.size)  # a finished run may be trained again for its model
        teacher_logits = teacher.unlabeled_logits if teacher else None
        labels = self.data.kind.labels(self.data.train, student.splits["train"], teacher_logits)
        raw_labels = None
        if scale := spec.score_scale:
            labels, raw_labels = torch.from_numpy(scale.standard(labels.numpy())), labels
        # The other steps copy the student, swap its blocks or differentiate through its update.
        is_plain = spec.step is None
        if is_plain and spec.context.speed.compile:
            # A compiled backward pass would overwrite what it has saved, but each term's share needs another.
            torch._functorch.config.donated_buffer = False
            student.network.compile_blocks()
        if spec.training.train.gradient_checkpointing:
            recompute_blocks(student.network)
        packs = spec.context.speed.pack and spec.padding == "mask"
        if spec.context.speed.attention == "varlen" and not (packs and student.network.runs_varlen(True)):
            log.warning(
                "the student trains with masked attention. speed.attention=varlen needs a packed encoder "
                "and, on a GPU, flash attention: hardware.precision=bf16 or fp16, on Ampere or later."
            )
        # On a GPU the whole table costs little, and sparse gradients would make the host wait.
        is_sparse = is_plain and self.device.type == "cpu" and student.network.autocast != torch.float16
        # Another optimiser may move rows without a gradient, and a callback may read or change any.
        train = spec.training.train
        needs_table = train.freeze or train.optimizer or train.callbacks
        vocabulary = student.vocabulary if is_sparse and student.network.family and not needs_table else None
        step.attach(
            StepContext(
                student.runner,
                teacher,
                self.objective,
                spec.training,
                labels,
                self.task_loss,
                vocabulary,
            )
        )
        return step, StepSampler(
            step.training_rows(), labels, spec.training, spec.phases, self.device, raw_labels
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        reset_matmul_precision(self.device, self.spec.context.hardware)  # a report may time models next
        if self.teacher:
            self.teacher.close()


def why_live(spec: RunSpec, rows: int) -> str | None:
    """Returns why a run does without the teacher cache, or None if it uses it.

    That depends on the run alone, so that the run's rounding is the same in every sweep.
    """
    if not spec.context.cache.enabled:
        return "cache.enabled=false"
    if build_step(spec.step).trains_teacher:
        return "it learns too"
    is_short = spec.training.total_steps(rows) < spec.training.steps_per_epoch(rows)
    if spec.context.cache.enabled == "auto" and is_short:
        return "the run is shorter than one pass over its rows"
    return None


def _cut(spec: RunSpec, teacher: TeacherSource | None, group: Group) -> Cut | None:
    """Returns the student's start where it is measured. One rank does that, so that all get the same."""
    if (how := spec.model.cut) is None:
        return None
    return Cut(**group.from_first(lambda: vars(Cutter(as_model(teacher)).cut(how, spec.model.blocks))))


def _load_teacher(
    spec: RunSpec, data: TrainingData, device: torch.device, group: Group
) -> TeacherSource | None:
    """Chooses the source of the run's summaries. Another kind of teacher gets its branch here."""
    if spec.teacher is None:
        return TableTeacher(data, spec.score_scale, device) if spec.has_table_teacher else None
    members = [load_model_teacher(spec, member, data, device, group) for member in spec.teacher.members]
    for member in members:
        member.why_live = why_live(spec, len(member.lengths))
    return EnsembleTeacher(members, data) if members[1:] else members[0]
