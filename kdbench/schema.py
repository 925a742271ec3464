"""The base of the typed config objects, and the kinds of value that they hold."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Base = TypeVar("Base", bound="Schema")


class Schema(BaseModel):
    """An immutable pydantic model that refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    def part(self, kind: type[Base]) -> Base:
        """Returns an instance of the base class `kind`, with this one's values of its fields."""
        return kind(**{name: getattr(self, name) for name in kind.model_fields})


def _refuse_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_switch)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Integer = Annotated[int, BeforeValidator(_refuse_switch)]
Count = Annotated[Integer, Field(ge=1)]
Name = Annotated[str, Field(min_length=1)]
Word = Annotated[str, Field(pattern=r"^\w+$")]

TARGET = "_target_"


def _require_target(section: Any) -> Any:
    if not (isinstance(section, dict) and isinstance(section.get(TARGET), str) and section[TARGET]):
        raise ValueError(f"should have a {TARGET}, as in {{{TARGET}:module.name,option:1}}")
    return section


# A section that names a function or a class. Its other keys are options, which planning checks.
Plugin = Annotated[dict[str, Any], BeforeValidator(_require_target)]
NamedPlugin = Annotated[
    str | dict[str, Any],
    BeforeValidator(lambda value: value if isinstance(value, str) else _require_target(value)),
]

# How many blocks to keep from the bottom, or which ones, counted from 1.
LayerChoice = Count | Literal["half"] | Annotated[tuple[Count, ...], Field(min_length=1)]
# Which blocks a count keeps: the lowest, evenly spaced ones from the second on, or the best in a trial.
LayerPick = Literal["bottom", "spread", "measured"]
# `mean`: in its last block, the student's first token starts by attending evenly to all tokens.
# `auto`: only where that token is an attention sink.
FirstToken = Literal["auto", "own", "mean"]
TaskKindName = Literal["classification", "regression", "span", "tokens", "multilabel"]
# In the task loss: by the inverse of each class's share, by the root of that, or as listed in id order.
ClassWeights = Literal["balanced", "sqrt"] | Annotated[tuple[Positive, ...], Field(min_length=2)]
Probability = Annotated[Number, Field(gt=0, lt=1)]
# From which a text has a label: found on held-out rows, one for all labels, or as listed in id order.
Thresholds = Literal["tuned"] | Probability | Annotated[tuple[Probability, ...], Field(min_length=2)]
Metric = Literal[
    "accuracy",
    "f1",
    "macro_f1",
    "matthews",
    "pearson",
    "spearman",
    "exact_match",
    "agreement",
    "teacher_correlation",
    "entity_f1",
    "micro_f1",
    "entity_agreement",
    "label_agreement",
]
# These score a split that has no labels, against the teacher's answers: for classes, for scores, for
# entities, and for several labels.
AGAINST_TEACHER: tuple[Metric, ...] = (
    "agreement",
    "teacher_correlation",
    "entity_agreement",
    "label_agreement",
)
HOLDOUT = "holdout"  # the split that `task.holdout` carves from train, and that then makes every choice
