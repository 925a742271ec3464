"""What is known of each kind of task before torch loads: enough to check a config and to write a report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kdbench.errors import UserError
from kdbench.schema import Metric, TaskKindName

THRESHOLDS_KEY = "thresholds"  # of a multi-label model's config.json: one for each output, in their order


@dataclass(frozen=True)
class KindDeclaration:
    """The metrics that suit a kind of task, and what its labels are like."""

    metrics: tuple[Metric, ...]  # those that `task.metrics` may name
    has_classes: bool
    answer: str  # what an example has, for messages
    has_one_label: bool = False  # an example has one class or one score
    keys: tuple[str, ...] = ()  # of `task`, which no other kind reads
    why_not_evaluated: str = ""  # goes on after a model's name, if `evaluate` and `compress` refuse it


KINDS: dict[TaskKindName, KindDeclaration] = {
    "classification": KindDeclaration(
        ("accuracy", "f1", "macro_f1", "matthews", "agreement"),
        True,
        "a text has one class",
        has_one_label=True,
    ),
    "regression": KindDeclaration(
        ("pearson", "spearman", "teacher_correlation"), False, "a text has a score", has_one_label=True
    ),
    "span": KindDeclaration(
        ("f1", "exact_match"),
        False,
        "an answer is a span of the context",
        why_not_evaluated="marks answers in a text. Name a model that gives a class or a score.",
    ),
    "tokens": KindDeclaration(
        ("entity_f1", "accuracy", "entity_agreement", "agreement"), True, "each word has a tag"
    ),
    "multilabel": KindDeclaration(
        ("micro_f1", "macro_f1", "accuracy", "label_agreement"),
        True,
        "a text has any number of labels",
        keys=("separator", "thresholds"),
    ),
}


def infer_kind(labels: object, span: object) -> TaskKindName:
    """Returns the kind that a task's keys `labels` and `span` stand for, unless its tables hold lists."""
    return "span" if span else "regression" if labels is None else "classification"


def saved_list_kind(config: Mapping[str, Any]) -> TaskKindName | None:
    """Returns the kind of a model whose answers are lists, and else None. `config` is its config.json."""
    if any(str(name).endswith("ForTokenClassification") for name in config.get("architectures") or ()):
        return "tokens"
    has_several = len(config.get("id2label") or "01") > 1  # transformers leaves out its default of two
    return (
        "multilabel" if config.get("problem_type") == "multi_label_classification" and has_several else None
    )


def saved_thresholds(config: Mapping[str, Any]) -> tuple[float, ...] | None:
    """Returns the threshold of each output that a multi-label model's config has, if any."""
    if (saved := config.get(THRESHOLDS_KEY)) is None:
        return None
    outputs = len(config.get("id2label") or "01")
    values = saved if isinstance(saved, list) else [saved] * outputs
    if len(values) != outputs or not all(isinstance(value, float) and 0 < value < 1 for value in values):
        raise UserError(
            f"the model's config.json has the {THRESHOLDS_KEY} {str(saved)[:60]}. Give one number "
            f"between 0 and 1, or a list of {outputs} in the order of id2label."
        )
    return tuple(values)
