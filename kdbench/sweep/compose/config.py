"""The whole config of one point, typed. Nothing past planning sees a Hydra or OmegaConf object."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    model_validator,
)

from kdbench.errors import UserError
from kdbench.runs.tracking import TrackingConfig
from kdbench.schema import (
    TARGET,
    Count,
    FirstToken,
    LayerChoice,
    LayerPick,
    Name,
    NamedPlugin,
    NonNegative,
    Positive,
    Schema,
)
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.table.config import TableTask, TableTeacherKeys
from kdbench.training.settings import (
    AugmentOptions,
    CachePolicy,
    CheckpointPolicy,
    Cluster,
    Hardware,
    LogPolicy,
    Padding,
    Phase,
    Slots,
    Speed,
    TrainingConfig,
)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _as_text(name: Any) -> Any:
    """Returns a class's name as text, since YAML and Hydra read the class True as a boolean."""
    return str(name) if isinstance(name, bool) else name


def _refuse_number(name: Any) -> Any:
    if isinstance(name, int | float):  # as which an id such as 0123 or 12e45 has lost digits
        raise ValueError("should be a run's id, in quotes where it looks like a number")
    return name


RunName = Annotated[Name, BeforeValidator(_refuse_number)]
Folder = Annotated[Name, AfterValidator(_absolute)]


class TeacherConfig(TrainingConfig, TableTeacherKeys):
    """The `teacher` section: its checkpoint, and whether and how it is fine-tuned."""

    checkpoint: Name | None
    revision: Name | None
    finetune: bool
    labels: tuple[Annotated[str, BeforeValidator(_as_text)], ...] | None
    force: bool
    from_table: bool = False
    run: RunName | Annotated[tuple[RunName, ...], Field(min_length=1)] | None = None

    @property
    def runs(self) -> tuple[str, ...]:
        """The stored runs that teach in place of the checkpoint."""
        return (self.run,) if isinstance(self.run, str) else self.run or ()

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.from_table and (self.checkpoint or self.finetune):
            raise ValueError("is a table's columns, so it has no checkpoint and is not fine-tuned")
        if self.from_table and self.run:
            raise ValueError("needs either teacher.run or teacher=table, and not both")
        if not self.from_table and (self.columns or self.values != "auto"):
            raise ValueError("has columns or values, which say where a table holds it. Set teacher=table too")
        return self

    @model_validator(mode="after")
    def _labels_have_a_head(self) -> Self:
        if self.labels and self.finetune:
            raise ValueError("has labels, which name the classes of a trained head. Set teacher=ready too")
        return self


class StudentConfig(Schema):
    """The `student` section: where its weights come from, and how much of them it keeps."""

    checkpoint: Name | None
    revision: Name | None
    from_teacher: bool | Literal["auto"]  # `auto`: if it is the teacher's checkpoint, or none
    layers: LayerChoice | None
    pick: LayerPick = "bottom"
    first_token: FirstToken
    width: Count | None = None
    heads: Count | None = None
    ffn: Count | None = None
    fit: bool | Literal["auto"] = "auto"  # `auto`: if it is narrowed, or its blocks are measured
    vocabulary: Count | None = None
    run: RunName | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.run and self.from_teacher is True:
            raise ValueError("starts either from student.run or from the teacher. Leave one out")
        if not self.run and self.from_teacher != "auto" and bool(self.checkpoint) == self.from_teacher:
            raise ValueError("needs either student.checkpoint or student=from_teacher, and not both")
        return self


class AugmentConfig(AugmentOptions):
    """The `augmentation` section, with the masked language model that proposes words."""

    checkpoint: Name
    revision: Name | None
    copies: Count | None  # None: the task's own
    glove: Folder | None


class HardwareConfig(Hardware, Slots, Cluster):
    """The `hardware` section: the device, the local slots and the SLURM request."""

    pass


class ReportConfig(Schema):
    """The `report` section."""

    enabled: bool | Literal["auto"] = "auto"  # `auto`: after a sweep, and not after a single run


class _WithOptions(Schema):
    """A section whose undeclared keys are options, which the named class checks."""

    model_config = ConfigDict(extra="allow")

    @property
    def options(self) -> dict[str, Any]:
        return {} if self.model_extra is None else self.model_extra


class StepConfig(_WithOptions):
    """The `method.step` section: the name of a training step, and its options."""

    name: Name


class MethodConfig(Schema):
    """The `method` section: what a method has besides its terms."""

    name: str
    step: StepConfig | None = None
    phases: dict[str, Phase] = Field(default_factory=dict)
    optional: tuple[str, ...] = ()  # terms that are left out where the models do not suit them
    gradient_share: Positive | None = None  # of the task loss's, for its terms on layers together
    meaning: dict[str, str] = Field(default_factory=dict)  # of knobs whose symbol other papers use too
    grid: dict[str, Any] = Field(default_factory=dict)  # the axes that `sweep.add` searches for it


class TermConfig(_WithOptions):
    """One item of `terms`: its weight, phase and class, and that class's options."""

    weight: NonNegative
    enabled: bool = True
    phase: Name | None = None
    target: Name | None = Field(None, alias="_target_")
    gradient_share: Positive | None = None
    weight_schedule: NamedPlugin | None = None
    parameter_lr: Positive | None = None
    save_parameters: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _with_options_set_aside(cls, keys: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(keys, dict):
            return handler(keys)
        options = _taken_by_its_class(keys)
        others = {key: value for key, value in keys.items() if key not in options}
        term = handler({"weight": 1} | others if "gradient_share" in others else others)
        term.options.update(options)
        return term


def _taken_by_its_class(keys: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys of a user's term that its constructor has, though kdbench now knows them too."""
    shared = keys.keys() & (TermConfig.model_fields.keys() - {"weight", "enabled", "phase", "target"})
    if not shared or not isinstance(target := keys.get(TARGET), str):
        return {}
    from kdbench.terms.plugins import find, is_path, parameters_of  # which load torch

    with suppress(UserError):  # planning names a bad target
        return {
            key: keys[key] for key in sorted(shared) if is_path(target) and key in parameters_of(find(target))
        }
    return {}


class Config(TrainingConfig):
    """The validated config of one point. Its top-level training keys are the student's."""

    task: TaskConfig | TableTask
    teacher: TeacherConfig
    student: StudentConfig
    method: MethodConfig
    terms: dict[Annotated[str, Field(pattern=r"^\w+$")], TermConfig]
    padding: Padding
    augment: bool
    augmentation: AugmentConfig
    max_train: Count | None
    max_eval: Count | None
    data_dir: Folder | Literal[""] | None  # empty, as an environment variable may be, is unset
    output_dir: Annotated[Folder, BeforeValidator(lambda path: "outputs" if path == "" else path)]
    force: bool | Literal["stale"]
    dry_run: bool
    keep: Literal["all", "best", "none"]
    budget: Count | None
    hardware: HardwareConfig
    speed: Speed
    cache: CachePolicy
    checkpoint: CheckpointPolicy
    log: LogPolicy
    wandb: TrackingConfig
    report: ReportConfig = ReportConfig()

    @property
    def student_is_cut_from_teacher(self) -> bool:
        student, teacher = self.student, self.teacher
        if student.from_teacher != "auto":
            return student.from_teacher
        is_same = (student.checkpoint, student.revision) == (teacher.checkpoint, teacher.revision)
        return is_same or not student.checkpoint
